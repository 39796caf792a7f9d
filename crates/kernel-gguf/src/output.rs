//! Which paths may be replaced, and how. `atomic-write-file` does the replacing.
//!
//! ```text
//! a pipe, a device, or a descriptor such as /dev/stdout    written directly
//! no file, or one that a new file can stand in for         a draft beside it is renamed over it
//! any other file                                           refused, before anything is written
//! ```

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;

/// File systems take names of 255 bytes, and a draft's is 8 longer than its file's.
const MAX_NAME_BYTES: usize = 255 - 8;

/// A file that appears under its name only when it is [finished](Self::finish). Dropping it leaves the old one.
///
/// The bytes of an old file never change, so a program that maps it is safe, and its other hard links keep the old
/// contents. Symbolic links are followed and kept. A pipe, a device or `/dev/stdout` is written directly.
///
/// ```
/// use std::io::Write;
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("notes.txt");
/// let mut file = kernel_gguf::OutputFile::create(&path)?;
/// file.write_all(b"whole or not at all")?;
/// assert!(!path.exists());
/// file.finish()?;
/// assert_eq!(std::fs::read(&path)?, b"whole or not at all");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct OutputFile(Sink);

#[derive(Debug)]
enum Sink {
    Direct(File),
    Draft(AtomicWriteFile),
}

impl OutputFile {
    /// Starts the file. On Unix it gets an old file's owner and permissions, and on Linux its access list and its
    /// `user.*` attributes too.
    ///
    /// # Errors
    ///
    /// If no new file can be made beside `path`, or none can take an old one's place: that is read-only, a mount
    /// point, another owner's, or held open on Windows.
    pub fn create(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        // Opening the old file asks for the same permission as the shell's `>` does, and changes nothing.
        let old = match File::options().write(true).open(path) {
            Ok(old) if !old.metadata().is_ok_and(|facts| facts.is_file()) => return Ok(Self(Sink::Direct(old))),
            Ok(old) => Some(old),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        let Some(target) = follow_links(path)? else { return Ok(Self(Sink::Direct(File::create(path)?))) };
        if target.file_name().is_some_and(|name| name.len() > MAX_NAME_BYTES) {
            return Err(io::Error::new(ErrorKind::InvalidFilename, format!("its name is over {MAX_NAME_BYTES} bytes")));
        }
        let Some(old) = old else { return Ok(Self(Sink::Draft(AtomicWriteFile::open(target)?))) };
        replacement(&target, &old).map(|draft| Self(Sink::Draft(draft))).map_err(|cause| {
            let message = format!("a new file cannot be renamed over it: {cause}; remove it, or choose another path");
            io::Error::new(cause.kind(), message)
        })
    }

    /// Puts the file on the disk, and gives it its name.
    ///
    /// # Errors
    ///
    /// If the system can do neither. An old file is then as it was.
    pub fn finish(self) -> io::Result<()> {
        match self.0 {
            Sink::Direct(_) => Ok(()),
            Sink::Draft(draft) => draft.commit(),
        }
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.0 {
            Sink::Direct(file) => file.write(bytes),
            Sink::Draft(draft) => draft.write(bytes),
        }
    }

    /// Nothing is buffered here.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Where `path` leads, whether or not a file is there. `None` if it names an open descriptor, whose holder would not
/// see a file that was renamed into place.
fn follow_links(path: &Path) -> io::Result<Option<PathBuf>> {
    /// Linux's own limit.
    const MAX_LINKS: usize = 40;
    let mut path = std::path::absolute(path)?;
    for _ in 0..=MAX_LINKS {
        let folder = fs::canonicalize(path.parent().unwrap_or(&path))?;
        if folder.starts_with("/proc") || folder == Path::new("/dev/fd") {
            return Ok(None);
        }
        if !path.is_symlink() {
            return Ok(Some(path));
        }
        path = folder.join(fs::read_link(&path)?);
    }
    Err(io::Error::other("there are too many levels of symbolic links"))
}

/// A draft that gives nobody more or less access than `old` does.
#[cfg(unix)]
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
fn replacement(target: &Path, old: &File) -> io::Result<AtomicWriteFile> {
    use atomic_write_file::unix::OpenOptionsExt;
    let draft = AtomicWriteFile::options().preserve_owner(true).open(target).map_err(|cause| match cause.kind() {
        ErrorKind::PermissionDenied => io::Error::new(cause.kind(), "its folder is read-only, or it has another owner"),
        _ => cause,
    })?;
    #[cfg(target_os = "linux")]
    linux::stand_in(old, &draft)?;
    Ok(draft)
}

/// Renaming needs the right to delete the old file, which most programs withhold while they have it open.
#[cfg(windows)]
fn replacement(target: &Path, _old: &File) -> io::Result<AtomicWriteFile> {
    use std::os::windows::fs::OpenOptionsExt;
    const DELETE: u32 = 0x1_0000;
    File::options().access_mode(DELETE).open(target)?;
    AtomicWriteFile::open(target)
}

#[cfg(target_os = "linux")]
mod linux {
    use std::fs::File;
    use std::io;

    use rustix::fs::{
        AtFlags, StatxAttributes, StatxFlags, XattrFlags, fgetxattr, flistxattr, fremovexattr, fsetxattr, statx,
    };

    /// Linux's limit on an attribute's value, and on the list of their names.
    const MAX_BYTES: usize = 1 << 16;
    /// Without it, the file's group would get the rights of the list's most privileged entry.
    const ACCESS_LIST: &[u8] = b"system.posix_acl_access";

    pub(super) fn stand_in(old: &File, draft: &File) -> io::Result<()> {
        let facts = statx(old, "", AtFlags::EMPTY_PATH, StatxFlags::empty());
        if facts.is_ok_and(|facts| facts.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)) {
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, "it is a mount point (mount its folder instead)"));
        }
        // A new file inherits its folder's default list, which the old one may not have had. Most have none to remove.
        let _ = fremovexattr(draft, ACCESS_LIST);
        let (mut names, mut value) = (vec![0; MAX_BYTES], vec![0; MAX_BYTES]);
        // Not every file system has attributes.
        let len = flistxattr(old, &mut names[..]).unwrap_or(0);
        for name in names[..len].split(|&byte| byte == 0) {
            if name == ACCESS_LIST || name.starts_with(b"user.") {
                let len = fgetxattr(old, name, &mut value[..])?;
                fsetxattr(draft, name, &value[..len], XattrFlags::empty())?;
            }
        }
        Ok(())
    }
}
