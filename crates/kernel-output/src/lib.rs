//! Writes a file as the shell's `>` would, but keeps the old contents until the new ones are whole.
//!
//! ```text
//! a pipe, a device, or a descriptor such as /dev/stdout    written directly
//! no file, or one that a new file can pass for             a draft beside it is renamed over it
//! any other file                                           a whole draft is copied into it
//! ```
//!
//! ```
//! use std::io::Write;
//!
//! let folder = tempfile::tempdir()?;
//! let path = folder.path().join("notes.txt");
//! kernel_output::write(&path, |mut file| file.write_all(b"whole or not at all"))?;
//! assert_eq!(std::fs::read(&path)?, b"whole or not at all");
//! # Ok::<(), std::io::Error>(())
//! ```

#![forbid(unsafe_code)]

mod draft;
#[cfg(all(test, target_os = "linux"))]
mod tests;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use draft::Draft;

/// Has `fill` write the new contents of `path`.
///
/// Links are followed and kept, and so are an old file's owner and permissions. A new file cannot pass for one that has
/// hard links or extended attributes, is a mount point, or lies in a read-only folder.
///
/// # Errors
///
/// If `fill` fails, or the file is read-only or cannot be written.
pub fn write<E: From<io::Error>>(path: &Path, fill: impl FnOnce(&File) -> Result<(), E>) -> Result<(), E> {
    // Opening the old file asks for the same permission as `>` does, and changes nothing.
    let old = match File::options().write(true).open(path) {
        Ok(old) if !old.metadata()?.is_file() => return fill(&old),
        Ok(old) => Some(old),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => return Err(error.into()),
    };
    let Some(target) = follow_links(path)? else { return fill(&File::create(path)?) };
    let placed = match (Draft::beside(&target), old) {
        (draft, None) => {
            let draft = draft?;
            fill(draft.file())?;
            draft.rename(&target)
        }
        (Ok(draft), Some(old)) if draft.pass_for(&old).unwrap_or(false) => {
            fill(draft.file())?;
            let contents = draft.file().try_clone()?;
            drop(old);
            match draft.rename(&target) {
                // The file is a mount point, as one that is handed to a container is.
                Err(error) if error.kind() == ErrorKind::ResourceBusy => copy_into(&target, &contents),
                outcome => outcome,
            }
        }
        (draft, Some(_)) => {
            let draft = draft.or_else(|_| Draft::private())?;
            fill(draft.file())?;
            copy_into(&target, draft.file())
        }
    };
    Ok(placed?)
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

/// What lies past the old end is copied first, so that a full disk is met while the old contents can still be kept.
fn copy_into(target: &Path, mut new: &File) -> io::Result<()> {
    let mut old = File::options().write(true).open(target)?;
    let (old_len, new_len) = (old.seek(SeekFrom::End(0))?, new.metadata()?.len());
    new.seek(SeekFrom::Start(old_len))?;
    io::copy(&mut new, &mut old).inspect_err(|_| drop(old.set_len(old_len)))?;
    new.rewind()?;
    old.rewind()?;
    io::copy(&mut new.take(old_len), &mut old)?;
    old.set_len(new_len)?;
    old.sync_all()
}
