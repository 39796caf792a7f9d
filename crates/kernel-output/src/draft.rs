//! A file in the making. Where the system allows, it has no name until it is whole, so no signal can leave it behind.

use std::fs::File;
use std::io;
use std::path::Path;

use tempfile::{Builder, TempPath};

pub(super) struct Draft {
    file: File,
    /// Dropping it deletes the file.
    name: Option<TempPath>,
}

impl Draft {
    /// A draft in the folder of `target`, with the permissions of any new file there.
    pub(super) fn beside(target: &Path) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        if let Ok(file) = linux::unnamed_in(folder_of(target)) {
            return Ok(Self { file, name: None });
        }
        let (file, name) = Builder::new().make_in(folder_of(target), |name| File::create_new(name))?.into_parts();
        Ok(Self { file, name: Some(name) })
    }

    /// A draft in the system's temporary folder, which can only be copied.
    pub(super) fn private() -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile()?, name: None })
    }

    pub(super) fn file(&self) -> &File {
        &self.file
    }

    /// Takes on the owner and permissions of `old`, and says whether replacing `old` would then change only contents.
    pub(super) fn pass_for(&self, old: &File) -> io::Result<bool> {
        let facts = old.metadata()?;
        self.file.set_permissions(facts.permissions())?;
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            fchown(&self.file, Some(facts.uid()), Some(facts.gid()))?;
            if facts.nlink() > 1 {
                return Ok(false);
            }
        }
        #[cfg(target_os = "linux")]
        if linux::attribute_names(old) != linux::attribute_names(&self.file) {
            return Ok(false);
        }
        Ok(true)
    }

    pub(super) fn rename(self, target: &Path) -> io::Result<()> {
        self.file.sync_all()?;
        let name = match self.name {
            Some(name) => name,
            #[cfg(target_os = "linux")]
            None => Builder::new().make_in(folder_of(target), |name| linux::link(&self.file, name))?.into_temp_path(),
            #[cfg(not(target_os = "linux"))]
            None => return Err(io::ErrorKind::Unsupported.into()),
        };
        Ok(name.persist(target)?)
    }
}

fn folder_of(target: &Path) -> &Path {
    target.parent().unwrap_or(target)
}

#[cfg(target_os = "linux")]
mod linux {
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;
    use std::path::Path;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags, flistxattr, linkat, open};

    /// Fails where the file system has no `O_TMPFILE`, or there is no `/proc` to link the file from.
    pub(super) fn unnamed_in(folder: &Path) -> io::Result<File> {
        let file = open(folder, OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, Mode::from_raw_mode(0o666))?.into();
        std::fs::metadata(descriptor(&file))?;
        Ok(file)
    }

    pub(super) fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(linkat(CWD, descriptor(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    /// The names of a file's extended attributes, which include its access list. Not every file system has them.
    pub(super) fn attribute_names(file: &File) -> Vec<u8> {
        const XATTR_LIST_MAX: usize = 1 << 16;
        let mut names = vec![0; XATTR_LIST_MAX];
        let len = flistxattr(file, &mut names[..]).unwrap_or(0);
        names.truncate(len);
        names
    }

    fn descriptor(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }
}
