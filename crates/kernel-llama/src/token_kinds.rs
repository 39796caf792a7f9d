//! What each token of a vocabulary is for.
//!
//! Many files name only one of the tokens that end a turn, or give those an ordinary type. llama.cpp knows them by
//! their text, and the names and rules here are those of its `llama-vocab.cpp`.

use std::borrow::Cow;

use kernel_gguf::Metadata;

use crate::error::Error;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// Made by merges, and spelled in GPT-2's letters for bytes.
    Normal,
    /// Matched whole, and printed as it is stored.
    Literal,
    /// Matched whole, and never printed.
    Control,
    /// Never printed.
    Unused,
}

/// Tokens that end a text, whatever the file says.
#[rustfmt::skip]
const ENDS: [&str; 22] = [
    "</s>", "<EOT>", "<end_of_turn>", "<end_of_utterance>", "<eos>", "<turn|>", "<|call|>", "<|calls|>", "<|end|>",
    "<|end_of_text|>", "<|endoftext|>", "<|eom_id|>", "<|eot_id|>", "<|flush|>", "<|im_end|>", "<|return|>",
    "<|tool_response>", "<｜end▁of▁sentence｜>", "[EOS]", "[EOT]", "[e~[", "_<EOT>",
];

/// The `ROLE` of a key `tokenizer.ggml.ROLE_token_id`, whether that token ends a text, and its names if there is no key.
#[rustfmt::skip]
const ROLES: [(&str, bool, &[&str]); 9] = [
    ("eos", true, &[]),
    ("eot", true, &[]),
    ("eom", true, &[]),
    ("fim_pad", true, &["<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"]),
    ("fim_rep", true, &["<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"]),
    ("fim_sep", true, &["<|file_sep|>"]),
    ("fim_pre", false, &["<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<｜fim▁begin｜>", "<PRE>", "▁<PRE>",
        "<|code_prefix|>", "<|prefix|>"]),
    ("fim_suf", false, &["<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<｜fim▁hole｜>", "<SUF>", "▁<SUF>",
        "<|code_suffix|>", "<|suffix|>"]),
    ("fim_mid", false, &["<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<｜fim▁end｜>", "<MID>", "▁<MID>",
        "<|code_middle|>", "<|middle|>"]),
];

/// Each token's kind, and the ids that end a text or a turn.
pub(crate) fn read(metadata: Metadata<'_>, tokens: &[Cow<'_, str>]) -> Result<(Vec<Kind>, Vec<u32>), Error> {
    let mut kinds = stated(metadata, tokens.len())?;
    let find = |name: &str| tokens.iter().position(|token| token == name);
    let mut ends: Vec<usize> = ENDS.into_iter().filter_map(find).collect();
    ends.iter().for_each(|&id| kinds[id] = Kind::Control);
    for (role, is_end, names) in ROLES {
        let id = metadata.optional(&format!("tokenizer.ggml.{role}_token_id"))?.filter(|&id| id < tokens.len());
        let id = id.or_else(|| names.iter().copied().find_map(find).inspect(|&id| kinds[id] = Kind::Control));
        ends.extend(id.filter(|_| is_end));
    }

    // In two families of chat format, these mark something less than the end of a turn.
    let has = |names: &[&str]| names.iter().any(|name| find(name).is_some());
    let lesser = [
        ("<|end|>", Kind::Literal, has(&["<|call|>", "<|calls|>"]) && has(&["<|return|>", "<|flush|>"])),
        ("</s>", Kind::Normal, has(&["<|tool_response>"])),
    ];
    for (name, kind, applies) in lesser {
        if let Some(id) = find(name).filter(|_| applies) {
            kinds[id] = kind;
            ends.retain(|&end| end != id);
        }
    }
    Ok((kinds, ends.into_iter().map(|id| id as u32).collect()))
}

fn stated(metadata: Metadata<'_>, count: usize) -> Result<Vec<Kind>, Error> {
    const KEY: &str = "tokenizer.ggml.token_type";
    let types: Vec<i32> = metadata.optional(KEY)?.unwrap_or_else(|| vec![1; count]);
    if types.len() < count {
        return Err(Error::Malformed(format!("{KEY} has {} entries for {count} tokens", types.len())));
    }
    // GGUF's types, from 1: normal, unknown, control, user-defined, unused and byte.
    let kinds = types.iter().map(|number| match number {
        1 | 6 => Kind::Normal,
        2 | 3 => Kind::Control,
        4 => Kind::Literal,
        _ => Kind::Unused,
    });
    Ok(kinds.collect())
}
