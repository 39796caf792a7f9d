//! All that is known of the running ggml, and its names for operations and types.

use std::sync::OnceLock;

use kernel_dispatch::Format;

use super::api::{Api, text};
use super::cpu::{Cpu, Status};
use super::layout::{self, Flags};
use super::raw::Object;
use super::sketch::{Sketch, Type};

/// More than ggml has operations or types. Any beyond it are unknown.
const NUMBERS: usize = 256;

pub(crate) struct Host {
    pub(crate) api: Api,
    pub(crate) cpu: Cpu,
    pub(super) flags: Flags,
    /// ggml does not say how many it has, so each is asked for when a tensor first has it.
    operations: [OnceLock<&'static str>; NUMBERS],
    formats: [OnceLock<Option<Format>>; NUMBERS],
}

impl Host {
    /// Leaves ggml as it found it. An error says why the plug-in cannot vouch for this ggml.
    ///
    /// # Safety
    ///
    /// `registry` is that of ggml's CPU backend, which no other thread is using.
    pub(crate) unsafe fn probe(api: Api, registry: Object) -> Result<Self, String> {
        let flags = layout::check(&api)?;
        // SAFETY: the caller's promise.
        let cpu = unsafe { Cpu::probe(&api, registry) }.ok_or("this ggml's backends are laid out in an unknown way")?;
        let (operations, formats) = ([const { OnceLock::new() }; NUMBERS], [const { OnceLock::new() }; NUMBERS]);
        Ok(Self { api, cpu, flags, operations, formats })
    }

    /// # Safety
    ///
    /// The number is a tensor's.
    pub(super) unsafe fn operation(&self, number: u32) -> &'static str {
        // SAFETY: the caller's promise, and the name is a constant.
        let ask = || unsafe { text((self.api.base.op_name)(number)) };
        self.operations.get(number as usize).map_or("", |name| name.get_or_init(ask))
    }

    pub(super) fn type_name(&self, element: Type) -> &'static str {
        // SAFETY: the number is a type's, and its name is a constant.
        unsafe { text((self.api.base.type_name)(element.0)) }
    }

    /// Our format with the type's name, if ggml reads the same values from the same bytes.
    pub(super) fn format(&self, element: Type) -> Option<Format> {
        let find = || Format::from_name(self.type_name(element)).filter(|&format| self.agrees(element, format));
        *self.formats.get(element.0 as usize)?.get_or_init(find)
    }

    /// A fork of ggml may give a name to other blocks, of the same size or not.
    fn agrees(&self, element: Type, format: Format) -> bool {
        // SAFETY: the number is a type's.
        let block = unsafe { ((self.api.base.blck_size)(element.0), (self.api.base.type_size)(element.0)) };
        if block != (format.block_len() as i64, format.block_bytes()) {
            return false;
        }
        let (sketch, mut ours) = (Sketch::new(&self.api), [0.0; 2 * kernel_dispatch::MAX_BLOCK_LEN]);
        let row = sketch.blocks(element, &[ours.len() as i64]);
        let Ok(decoded) = sketch.indices(&[1], &[0]).and_then(|first| sketch.get_rows(row, first)) else {
            return false;
        };
        // SAFETY: the sketch has allocated the graph's tensors.
        let status = self.cpu.with_backend(|backend| unsafe { backend.compute(sketch.graph(&[decoded])) });
        let theirs = sketch.take_values(decoded);
        // Compilers may fuse a scale with a minimum, which changes the last bits.
        let is_close = |(ours, theirs): (&[f32], &[f32])| {
            let allowed = 1e-5 * ours.iter().fold(0.0, |largest, value| value.abs().max(largest));
            ours.iter().zip(theirs).all(|(ours, theirs)| (ours - theirs).abs() <= allowed)
        };
        status == Some(Status::SUCCESS)
            && format.decode(&sketch.bytes(row), &mut ours).is_ok()
            && ours.chunks(format.block_len()).zip(theirs.chunks(format.block_len())).all(is_close)
    }
}
