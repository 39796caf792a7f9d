//! The test kit's own tests: it must catch what is broken, and its data and formulas must be what they claim.

mod broken;
mod broken_attention;
mod data;
mod formulas;
#[cfg(unix)]
mod guard_pages;

#[global_allocator]
static ALLOCATOR: kernel_testkit::CountingAllocator = kernel_testkit::CountingAllocator;
