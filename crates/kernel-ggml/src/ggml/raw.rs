//! ggml's structs: the tensor, whose layout is fixed, and the others, of which only the address is known.

use std::ptr;

pub(crate) const SOURCES: usize = 10;
pub(crate) const PARAMETERS: usize = 16;

/// The address of one of ggml's contexts, graphs, registries, devices, backends, buffers or buffer types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(crate) struct Object(pub(crate) *mut usize);

// SAFETY: it is only an address. Each use of what lies there is unsafe, and says why it is sound.
unsafe impl Send for Object {}
// SAFETY: as above.
unsafe impl Sync for Object {}

impl Object {
    pub(crate) const NULL: Self = Self(ptr::null_mut());

    pub(crate) fn present(self) -> Option<Self> {
        (self != Self::NULL).then_some(self)
    }
}

/// The fields of `ggml_tensor` that decide what is computed. Axes are in ggml's order, innermost first.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Header {
    pub(super) element_type: u32,
    pub(super) buffer: Object,
    pub(super) lengths: [i64; 4],
    /// In bytes.
    pub(super) strides: [usize; 4],
    pub(super) operation: u32,
    pub(super) parameters: [i32; PARAMETERS],
    pub(super) flags: u32,
    pub(super) sources: [*mut Raw; SOURCES],
    pub(super) view_source: *mut Raw,
    pub(super) view_offset: usize,
    pub(super) data: *mut u8,
}

/// `ggml_tensor`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Raw {
    pub(super) header: Header,
    pub(super) name: [u8; 64],
    extra: *mut u8,
    padding: [u8; 8],
}

// SAFETY: it is plain data. Each use of its pointers is unsafe, and says why it is sound.
unsafe impl Send for Raw {}
// SAFETY: as above.
unsafe impl Sync for Raw {}
