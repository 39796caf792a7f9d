//! The dispatcher and its pool, through the public API.

mod adapters;
mod attention;
mod host;
mod memory;
mod outputs;
mod prepared;
mod products;
mod rows;
mod scales;
mod selection;
mod shared;
mod states;
mod support;
mod threads;
mod traces;

#[global_allocator]
static ALLOCATOR: kernel_testkit::CountingAllocator = kernel_testkit::CountingAllocator;
