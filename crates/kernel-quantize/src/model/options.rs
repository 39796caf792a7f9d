//! What a conversion is asked to do.

use std::path::PathBuf;

use kernel_formats::Format;
use regex_lite::Regex;

use super::error::ParseError;
use super::key_override::KeyOverride;
use super::mix::Mix;

/// The formats that a model's matrices get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// Each matrix gets the format that llama.cpp gives it in this mix.
    Mix(Mix),
    /// Every matrix gets this mix's base format, and the file is named for the mix.
    Pure(Mix),
    /// Every matrix gets this format.
    Format(Format),
    /// No tensor is converted, whatever the overrides. Keys and layers can still change.
    Copy,
}

/// Everything about a conversion but its two paths. Start from [`Options::new`], and set the fields that you need.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The formats of the matrices that nothing below names.
    pub target: Target,
    /// Formats for matrices by name. The first that matches decides.
    pub overrides: Vec<Override>,
    /// The format of `output.weight`, before any override. In a mix, also of embeddings that serve as the output matrix.
    pub output_format: Option<Format>,
    /// The format of the token embeddings, before any override but one that names `per_layer_token_embd.weight`.
    pub embedding_format: Option<Format>,
    /// Copy `output.weight`, whatever else is asked.
    pub leave_output: bool,
    /// Convert matrices that are already quantised, although the two errors add up.
    pub requantize: bool,
    /// A file from llama-imatrix, in either of its layouts, which weighs each column's error.
    pub importance: Option<PathBuf>,
    /// Which of that file's entries are used.
    pub importance_filter: ImportanceFilter,
    /// Layers to leave out, from 0. The others are numbered anew, and overrides see their new names.
    pub pruned_layers: Vec<usize>,
    /// Metadata keys to set.
    pub keys: Vec<KeyOverride>,
    /// Write a file for each of the model's, named `OUTPUT-00001-of-0000N.gguf` and onwards, and not one for them all.
    pub keep_split: bool,
    /// Read the inputs into memory, for files that cannot be mapped or may change meanwhile.
    pub no_map: bool,
    /// The most bytes of a tensor to hold at a time, from 128 KiB. They are never over 64 MiB, and change no result.
    pub max_buffer_bytes: usize,
}

impl Options {
    /// No overrides and no importance.
    pub fn new(target: Target) -> Self {
        Self {
            target,
            overrides: Vec::new(),
            output_format: None,
            embedding_format: None,
            leave_output: false,
            requantize: false,
            importance: None,
            importance_filter: ImportanceFilter::All,
            pruned_layers: Vec::new(),
            keys: Vec::new(),
            keep_split: false,
            no_map: false,
            max_buffer_bytes: usize::MAX,
        }
    }
}

/// Which entries of an importance file are used, by texts that their tensors' names contain.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ImportanceFilter {
    /// Every entry.
    All,
    /// Those with one of these texts.
    Only(Vec<String>),
    /// Those with none of these texts.
    Except(Vec<String>),
}

impl ImportanceFilter {
    pub(super) fn admits(&self, name: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(texts) => texts.iter().any(|text| name.contains(text)),
            Self::Except(texts) => !texts.iter().any(|text| name.contains(text)),
        }
    }
}

/// A format for the matrices whose names contain a regular expression.
#[derive(Clone, Debug)]
pub struct Override {
    pub(super) pattern: Regex,
    pub(super) format: Format,
    pub(super) is_llama_cpps: bool,
}

impl Override {
    /// No other matrix's format changes, and a pattern that matches no matrix is an error. A pattern that starts with
    /// `*` has the shell's stars.
    ///
    /// # Errors
    ///
    /// If the pattern is no regular expression.
    pub fn new(pattern: &str, format: Format) -> Result<Self, ParseError> {
        // No regular expression starts with a star, so one that does is meant as the shell's.
        let pattern = if pattern.starts_with('*') { pattern.replace('*', ".*") } else { pattern.to_owned() };
        let refusal = |cause| ParseError(format!("the pattern is no regular expression: {cause}"));
        Ok(Self { pattern: Regex::new(&pattern).map_err(refusal)?, format, is_llama_cpps: false })
    }

    /// Reads `PATTERN=FORMAT` as an override that [`new`](Self::new) makes.
    ///
    /// # Errors
    ///
    /// If a part is missing or wrong.
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        let parts = text.rsplit_once('=').filter(|(pattern, _)| !pattern.is_empty());
        let usage = || ParseError("write it as PATTERN=FORMAT, with no spaces, such as ffn_down=Q6_K".into());
        let (pattern, format) = parts.ok_or_else(usage)?;
        Self::new(pattern, parse_format(format)?)
    }

    /// Reads `PATTERN=FORMAT` as llama-quantize's `--tensor-type` does. The pattern is put in lower case, and may match
    /// nothing. A mix does not count the matrices that it matches, so its extra bits can move to other layers.
    ///
    /// # Errors
    ///
    /// If a part is missing or wrong.
    pub fn llama_cpp(text: &str) -> Result<Self, ParseError> {
        Ok(Self { is_llama_cpps: true, ..Self::parse(&text.to_ascii_lowercase())? })
    }

    /// Reads a list of [such overrides](Self::llama_cpp), with spaces or line ends between them.
    ///
    /// # Errors
    ///
    /// If one is wrong. The message names its line.
    pub fn llama_cpp_list(text: &str) -> Result<Vec<Self>, ParseError> {
        let words = text.lines().zip(1..).flat_map(|(line, at)| line.split_whitespace().map(move |word| (word, at)));
        let parse = |(word, line): (&str, usize)| {
            // Quotes that a shell would have removed, or a table's other columns, would make a pattern match nothing.
            let parsed = match word.contains(['"', '\'', ';', '#']) {
                true => Err(ParseError("the list takes no quotes, semicolons or comments".into())),
                false => Self::llama_cpp(word),
            };
            parsed.map_err(|cause| ParseError(format!("line {line}, {word:?}: {cause}")))
        };
        words.map(parse).collect()
    }
}

/// The built-in format with this name, in either case.
fn parse_format(name: &str) -> Result<Format, ParseError> {
    Format::from_name(name).ok_or_else(|| ParseError(format!("the formats are {:?}", Format::ALL)))
}
