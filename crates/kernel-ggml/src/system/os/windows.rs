//! Windows.

use std::ffi::{OsString, c_void};
use std::ops::Range;
use std::os::windows::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::ptr;

use libloading::os::windows::{LOAD_WITH_ALTERED_SEARCH_PATH, Library};
use windows_sys::Win32::Foundation::HMODULE;
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT, GetModuleFileNameW,
    GetModuleHandleExW,
};
use windows_sys::Win32::System::Memory::{
    MEM_MAPPED, MEMORY_BASIC_INFORMATION, PAGE_EXECUTE_READ, PAGE_READONLY, VirtualLock, VirtualQuery, VirtualUnlock,
};
use windows_sys::Win32::System::ProcessStatus::{
    K32EnumProcessModules, K32GetMappedFileNameW, K32QueryWorkingSetEx, PSAPI_WORKING_SET_EX_INFORMATION,
};
use windows_sys::Win32::System::Threading::GetCurrentProcess;

const PAGE: usize = 4096;

/// In UTF-16 units.
const LONGEST_PATH: usize = 1 << 15;

/// # Safety
///
/// The library's initialisers run.
pub(crate) unsafe fn open(path: &Path) -> Option<libloading::Library> {
    // SAFETY: the caller's promise. The flag finds the library's own dependencies beside it.
    unsafe { Library::load_with_flags(path, LOAD_WITH_ALTERED_SEARCH_PATH) }.ok().map(Into::into)
}

pub(crate) fn reopen(path: &Path) -> Option<libloading::Library> {
    Library::open_already_loaded(path).ok().map(Into::into)
}

fn file_of(module: HMODULE) -> PathBuf {
    let mut name = vec![0; LONGEST_PATH];
    // SAFETY: the buffer is as long as stated. A module that is gone has no name.
    let len = unsafe { GetModuleFileNameW(module, name.as_mut_ptr(), name.len() as u32) };
    OsString::from_wide(&name[..len as usize]).into()
}

/// The program and its libraries.
pub(crate) fn loaded_files() -> Vec<PathBuf> {
    let mut modules: Vec<HMODULE> = vec![ptr::null_mut(); 256];
    loop {
        let (room, mut needed) = (size_of_val(&modules[..]) as u32, 0);
        // SAFETY: the buffer is as long as stated.
        unsafe { K32EnumProcessModules(GetCurrentProcess(), modules.as_mut_ptr(), room, &mut needed) };
        modules.resize(needed as usize / size_of::<HMODULE>(), ptr::null_mut());
        if needed <= room {
            return modules.into_iter().map(file_of).collect();
        }
    }
}

/// The program or library whose code or constants lie at an address.
pub(crate) fn file_holding(address: usize) -> Option<PathBuf> {
    let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    let mut module = ptr::null_mut();
    // SAFETY: the address is only compared. Null would ask for the program.
    let found =
        address != 0 && unsafe { GetModuleHandleExW(flags, ptr::without_provenance(address), &mut module) } != 0;
    found.then(|| file_of(module))
}

/// Whether the bytes are a view of a file that this process cannot write, now or later.
pub(crate) fn is_read_only_file(bytes: Range<usize>) -> bool {
    let (start, mut name) = (ptr::without_provenance(bytes.start), vec![0; LONGEST_PATH]);
    let mut region = MEMORY_BASIC_INFORMATION::default();
    // SAFETY: both buffers are as long as stated, and the address is only compared.
    let has_file = unsafe {
        VirtualQuery(start, &mut region, size_of_val(&region)) != 0
            && K32GetMappedFileNameW(GetCurrentProcess(), start, name.as_mut_ptr(), name.len() as u32) != 0
    };
    has_file
        && (region.Type, region.Protect) == (MEM_MAPPED, PAGE_READONLY)
        && [PAGE_READONLY, PAGE_EXECUTE_READ].contains(&region.AllocationProtect)
        && bytes.end <= region.BaseAddress.addr() + region.RegionSize
}

/// Calls the system on the pages that lie wholly within `bytes`. Gives whether it succeeded, or there were none.
fn on_pages_within(bytes: Range<usize>, call: impl FnOnce(*const c_void, usize) -> i32) -> bool {
    let pages = bytes.start.next_multiple_of(PAGE)..bytes.end / PAGE * PAGE;
    pages.is_empty() || call(ptr::without_provenance(pages.start), pages.len()) != 0
}

/// Takes pages out of the process. They stay in the system's cache, and come back when they are read.
///
/// # Safety
///
/// It has no conditions here, and has them on other systems.
pub(crate) unsafe fn release(bytes: Range<usize>) {
    // Unlocking pages that are not locked takes them out of the working set.
    unlock(bytes);
}

pub(crate) fn is_locked(bytes: Range<usize>) -> bool {
    // The bits `Valid` and `Locked` of `PSAPI_WORKING_SET_EX_BLOCK`.
    const LOCKED: usize = 1 | 1 << 22;
    let middle = ptr::without_provenance_mut(bytes.start.midpoint(bytes.end));
    let mut page = PSAPI_WORKING_SET_EX_INFORMATION { VirtualAddress: middle, ..Default::default() };
    // SAFETY: the struct is as long as stated, and any bits are valid flags.
    unsafe {
        K32QueryWorkingSetEx(GetCurrentProcess(), (&raw mut page).cast(), size_of_val(&page) as u32) != 0
            && page.VirtualAttributes.Flags & LOCKED == LOCKED
    }
}

/// Keeps pages in memory. Gives whether the system allowed it.
pub(crate) fn lock(bytes: Range<usize>) -> bool {
    // SAFETY: it changes no contents.
    on_pages_within(bytes, |start, len| unsafe { VirtualLock(start, len) })
}

pub(crate) fn unlock(bytes: Range<usize>) {
    // SAFETY: it changes no contents.
    on_pages_within(bytes, |start, len| unsafe { VirtualUnlock(start, len) });
}

/// Only Linux needs it.
pub(crate) fn set_apart(_: Range<usize>) {}
