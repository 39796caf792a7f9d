//! What `OutputFile` does to whatever is at its path.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use kernel_gguf::OutputFile;
use rustix::fs::{XattrFlags, getxattr, setxattr};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use tempfile::TempDir;

/// A folder, and a file in it that holds "old text".
fn old_file() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("y");
    fs::write(&path, "old text").unwrap();
    (folder, path)
}

fn put(path: &Path, text: &str) -> io::Result<()> {
    let mut file = OutputFile::create(path)?;
    file.write_all(text.as_bytes())?;
    file.finish()
}

fn get(path: &Path) -> String {
    fs::read_to_string(path).unwrap()
}

fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

/// Permissions bind even root on a thread that has given up its capabilities.
fn unprivileged<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let none = CapabilitySet::empty();
    let work = || {
        set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none }).unwrap();
        work()
    };
    std::thread::scope(|scope| scope.spawn(work).join().unwrap())
}

#[test]
fn a_file_that_is_dropped_half_way_leaves_the_old_file_and_no_litter() {
    for names in [1, 2] {
        let (folder, path) = old_file();
        (1..names).for_each(|_| fs::hard_link(&path, folder.path().join("other")).unwrap());
        for path in [&path, &folder.path().join("absent")] {
            OutputFile::create(path).unwrap().write_all(b"half").unwrap();
        }
        assert_eq!((&*get(&path), fs::read_dir(&folder).unwrap().count()), ("old text", names));
    }
}

#[test]
fn a_reader_of_the_old_file_keeps_its_contents() {
    let (_folder, path) = old_file();
    let reader = File::open(&path).unwrap();
    put(&path, "new").unwrap();
    assert_eq!((&*get(&path), &*io::read_to_string(reader).unwrap()), ("new", "old text"));
}

#[test]
fn a_read_only_file_is_refused_and_kept() {
    let (_folder, path) = old_file();
    chmod(&path, 0o444);
    assert_eq!(unprivileged(|| put(&path, "new")).unwrap_err().kind(), ErrorKind::PermissionDenied);
    assert_eq!(get(&path), "old text");
}

#[test]
fn a_writable_file_in_a_read_only_folder_is_refused_and_kept() {
    let (folder, path) = old_file();
    chmod(folder.path(), 0o555);
    let [old, absent] = unprivileged(|| [&path, &folder.path().join("absent")].map(OutputFile::create));
    chmod(folder.path(), 0o755);
    assert!(old.unwrap_err().to_string().contains("cannot be renamed over it: its folder is read-only"));
    assert_eq!((absent.unwrap_err().kind(), &*get(&path)), (ErrorKind::PermissionDenied, "old text"));
}

#[test]
fn dangling_links_are_followed_and_kept_and_a_loop_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    fs::create_dir(at("sub")).unwrap();
    for (link, target) in [("first", "sub/second"), ("sub/second", "y"), ("loop", "loop"), ("lost", "absent/y")] {
        symlink(target, at(link)).unwrap();
    }
    put(&at("first"), "new").unwrap();
    assert_eq!(get(&at("sub/y")), "new");
    assert!(put(&at("loop"), "new").is_err() && put(&at("lost"), "new").is_err());
    assert!(["first", "sub/second", "loop", "lost"].iter().all(|link| at(link).is_symlink()));
}

#[test]
fn other_hard_links_keep_the_old_contents() {
    let (folder, path) = old_file();
    let other = folder.path().join("other");
    fs::hard_link(&path, &other).unwrap();
    put(&path, "new").unwrap();
    assert_eq!([get(&path), get(&other)], ["new", "old text"]);
}

#[test]
fn a_new_file_may_have_a_name_of_247_bytes_and_gets_the_usual_permissions() {
    let (folder, usual) = old_file();
    let path = folder.path().join("y".repeat(247));
    assert_eq!(put(&path.with_extension("z"), "new").unwrap_err().kind(), ErrorKind::InvalidFilename);
    put(&path, "new").unwrap();
    assert_eq!(fs::metadata(path).unwrap().mode(), fs::metadata(usual).unwrap().mode());
}

#[test]
fn permissions_and_extended_attributes_pass_to_a_new_file() {
    let (_folder, path) = old_file();
    chmod(&path, 0o640);
    setxattr(&path, "user.origin", b"here", XattrFlags::CREATE).unwrap();
    let reader = File::open(&path).unwrap();
    put(&path, "new").unwrap();
    let mut value = [0; 4];
    getxattr(&path, "user.origin", &mut value[..]).unwrap();
    assert_eq!((&*get(&path), &value, fs::metadata(&path).unwrap().mode() & 0o777), ("new", b"here", 0o640));
    assert_eq!(io::read_to_string(reader).unwrap(), "old text");
}
