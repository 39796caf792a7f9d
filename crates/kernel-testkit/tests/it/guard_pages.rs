//! The pages beside a guarded buffer. The system is asked to read them, which fails where a load would fault.

use std::os::fd::AsRawFd;

use kernel_testkit::Guarded;

fn is_readable(address: *const u8) -> bool {
    let (_reader, writer) = std::io::pipe().unwrap();
    // SAFETY: the system checks the address, and reports one that cannot be read as an error.
    unsafe { libc::write(writer.as_raw_fd(), address.cast(), 1) == 1 }
}

#[test]
fn the_byte_after_a_buffer_is_inaccessible() {
    let buffer = Guarded::at_end(&[7u8; 5000]);
    let end = buffer.as_ptr_range().end;
    assert_eq!(*buffer, [7; 5000]);
    assert!(is_readable(end.wrapping_sub(1)) && !is_readable(end));
}

#[test]
fn a_buffer_starts_at_its_offset_from_an_inaccessible_page() {
    let buffer = Guarded::at_start(&[1.0f32, 2.0], 3);
    let page = buffer.as_ptr().wrapping_sub(3).cast::<u8>();
    assert_eq!(*buffer, [1.0, 2.0]);
    assert!(is_readable(page) && !is_readable(page.wrapping_sub(1)));
}
