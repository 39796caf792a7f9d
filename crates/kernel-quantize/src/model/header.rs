//! The keys and the lists of tensors of the new files.

use kernel_gguf::limits::MAX_TENSORS;
use kernel_gguf::{Gguf, GgufWriter};

use super::facts::Facts;
use super::importance::Importance;
use super::key_override::KeyValue;
use super::mix;
use super::options::{Options, Target};
use super::plan::Step;
use super::prune::Pruning;

/// ggml's number for today's layouts of blocks.
const QUANTIZATION_VERSION: u32 = 2;
/// The `general.file_type` that llama.cpp shows as guessed.
const UNSTATED_FILE_TYPE: u32 = 1024;
const FILE_TYPE: &str = "general.file_type";
const ALIGNMENT: &str = "general.alignment";

pub(super) struct Headers<'a> {
    pub(super) model: &'a Gguf,
    pub(super) facts: &'a Facts,
    pub(super) options: &'a Options,
    pub(super) importance: Option<&'a Importance>,
    pub(super) pruning: &'a Pruning,
}

impl<'a> Headers<'a> {
    /// The files in order. Their tensors are those of `steps`, each followed by its new scale if it has one.
    pub(super) fn files(&self, steps: &[Step]) -> Vec<GgufWriter<'a>> {
        let file_of = |step: &Step| if self.options.keep_split { step.source.shard() } else { 0 };
        let count = steps.iter().map(file_of).max().unwrap_or(0) + 1;
        let mut files = vec![GgufWriter::new(); count];
        files[0] = self.keys();
        let mut tensors = 0;
        for step in steps {
            for tensor in [&step.target].into_iter().chain(&step.new_scale) {
                files[file_of(step)].add(tensor.clone());
                tensors += 1;
            }
        }
        const _: () = assert!(2 * MAX_TENSORS <= i32::MAX as u64);
        for (index, file) in files.iter_mut().enumerate().filter(|_| count > 1) {
            file.shard(index as u16, count as u16, tensors);
            // ggml reads each file's alignment from that file alone.
            if let Some(alignment) = self.alignment() {
                file.set(ALIGNMENT, alignment);
            }
        }
        files
    }

    pub(super) fn file_type(&self) -> u32 {
        self.overridden(FILE_TYPE).or(self.own_file_type()).unwrap_or(UNSTATED_FILE_TYPE)
    }

    fn own_file_type(&self) -> Option<u32> {
        match self.options.target {
            Target::Mix(mix) | Target::Pure(mix) => Some(mix.file_type()),
            Target::Format(format) => mix::file_type_of(format),
            Target::Copy => self.model.metadata().get(FILE_TYPE).ok(),
        }
    }

    fn overridden(&self, key: &str) -> Option<u32> {
        match self.options.keys.iter().rfind(|it| it.key == key)?.value {
            KeyValue::U32(number) => Some(number),
            _ => None,
        }
    }

    /// The old file's, unless ggml refuses it.
    fn alignment(&self) -> Option<u32> {
        let old = self.model.metadata().get::<u32>(ALIGNMENT).ok();
        self.overridden(ALIGNMENT).or(old.filter(|alignment| alignment.is_power_of_two()))
    }

    fn keys(&self) -> GgufWriter<'a> {
        let mut file = GgufWriter::with_metadata(self.model.metadata());
        match self.alignment() {
            Some(alignment) => file.set(ALIGNMENT, alignment),
            None => file.remove(ALIGNMENT),
        };
        file.set("general.quantization_version", QUANTIZATION_VERSION);
        if let Some(file_type) = self.own_file_type() {
            file.set(FILE_TYPE, file_type);
        }
        if let Some(importance) = self.importance {
            importance.credit(&mut file);
        }
        self.pruning.amend(self.model.metadata(), &self.facts.architecture, &mut file);
        for each in &self.options.keys {
            match &each.value {
                KeyValue::U32(number) => file.set(&each.key, number),
                KeyValue::F32(number) => file.set(&each.key, number),
                KeyValue::Bool(truth) => file.set(&each.key, truth),
                KeyValue::String(text) => file.set(&each.key, text),
            };
        }
        file
    }
}
