//! Byte-level BPE from `rten-text`, with the vocabulary and the merges in the model's file.

use std::cmp::Reverse;
use std::fmt;

use kernel_gguf::{Gguf, Metadata};
use rten_text::models::{Bpe, BpeOptions, Model, char_to_byte};
use rten_text::pre_tokenizers::{GPT2_REGEX, PreTokenizer, Sequence, Split, SplitDelimiterBehavior, SplitOptions};

use crate::Error;

/// Values of `tokenizer.ggml.token_type` whose tokens are stored as plain text and matched whole.
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;

/// The pattern that Llama 3's vocabulary was trained with.
const LLAMA_3_REGEX: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// `rten-text` wants a token for every byte, which some vocabularies lack. Those get this id plus the byte.
const MISSING_BYTE: u32 = u32::MAX - 255;

/// Turns text into token ids, and ids into the bytes of text.
pub struct Tokenizer {
    words: Sequence,
    bpe: Bpe,
    /// What each id prints as.
    pieces: Vec<Vec<u8>>,
    special: Vec<(String, u32)>,
    /// The token that opens every text, if the model wants one.
    start: Option<u32>,
    ends: Vec<u32>,
}

impl Tokenizer {
    /// Reads a file's vocabulary, which must be byte-level BPE with the pre-tokenizer `gpt-2`, `smollm` or `llama-bpe`.
    pub fn load(file: &Gguf) -> Result<Self, Error> {
        let metadata = file.metadata();
        let (words, llama_3) = pre_tokenizer(metadata)?;
        let tokens: Vec<&str> = metadata.get("tokenizer.ggml.tokens")?;
        let types: Vec<i32> = metadata.optional("tokenizer.ggml.token_type")?.unwrap_or_default();

        let byte_of = char_to_byte();
        let (mut pieces, mut special) = (Vec::new(), Vec::new());
        for (id, &token) in (0..).zip(&tokens) {
            let kind = types.get(id as usize).copied();
            if matches!(kind, Some(CONTROL | USER_DEFINED)) && !token.is_empty() {
                special.push((token.to_owned(), id));
            }
            let spelled: Option<Vec<u8>> = match kind {
                Some(CONTROL) => Some(Vec::new()),
                Some(USER_DEFINED) => None,
                _ => token.chars().map(|letter| byte_of.get(&letter).copied()).collect(),
            };
            pieces.push(spelled.unwrap_or_else(|| token.into()));
        }

        let add_start = metadata.optional("tokenizer.ggml.add_bos_token")?.unwrap_or(llama_3);
        let ends = ["eos", "eot", "eom"].map(|end| metadata.optional(&format!("tokenizer.ggml.{end}_token_id")));
        Ok(Self {
            words,
            bpe: bpe(&tokens, &metadata.get::<Vec<&str>>("tokenizer.ggml.merges")?, llama_3)?,
            pieces,
            special,
            start: add_start.then(|| metadata.get("tokenizer.ggml.bos_token_id")).transpose()?,
            ends: ends.into_iter().filter_map(Result::transpose).collect::<Result<_, _>>()?,
        })
    }

    /// The ids of `text`, after the model's opening token if it has one. Special tokens, such as `<|im_start|>`, are
    /// recognised.
    pub fn encode(&self, mut text: &str) -> Result<Vec<u32>, Error> {
        let mut ids = Vec::from_iter(self.start);
        loop {
            let found =
                self.special.iter().filter_map(|(token, id)| Some((text.find(token)?, Reverse(token.len()), *id)));
            let Some((at, Reverse(len), id)) = found.min() else { break };
            self.encode_plain(&text[..at], &mut ids)?;
            ids.push(id);
            text = &text[at + len..];
        }
        self.encode_plain(text, &mut ids)?;
        Ok(ids)
    }

    fn encode_plain(&self, text: &str, ids: &mut Vec<u32>) -> Result<(), Error> {
        for word in self.words.pre_tokenize(text).map_err(|error| Error::Text(error.to_string()))? {
            for id in self.bpe.encode(word).map_err(|error| Error::Text(format!("{error:?}")))? {
                if let Some(byte) = id.checked_sub(MISSING_BYTE) {
                    return Err(Error::Text(format!("the vocabulary has no token for byte {byte:#04x} of {word:?}")));
                }
                ids.push(id);
            }
        }
        Ok(())
    }

    /// The bytes that a token stands for, which may be part of a character. A control token has none.
    pub fn piece(&self, id: u32) -> Result<&[u8], Error> {
        let vocabulary = self.pieces.len();
        self.pieces.get(id as usize).map(Vec::as_slice).ok_or(Error::UnknownToken { id, vocabulary })
    }

    /// Whether the model ends its text or its turn with this token.
    pub fn is_end(&self, id: u32) -> bool {
        self.ends.contains(&id)
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tokenizer({} tokens)", self.pieces.len())
    }
}

/// What cuts text into the words that merges stay within, and whether the vocabulary follows Llama 3's rules.
fn pre_tokenizer(metadata: Metadata<'_>) -> Result<(Sequence, bool), Error> {
    let kind: &str = metadata.get("tokenizer.ggml.model")?;
    if kind != "gpt2" {
        let found = format!("the tokenizer {kind:?}");
        return Err(Error::Unsupported { found, supported: "only byte-level BPE, which files call \"gpt2\"" });
    }
    let (patterns, llama_3): (&[&str], _) = match metadata.get("tokenizer.ggml.pre")? {
        "gpt-2" => (&[GPT2_REGEX], false),
        "smollm" => (&[r"\p{N}", GPT2_REGEX], false),
        "llama-bpe" | "llama3" | "llama-v3" => (&[LLAMA_3_REGEX], true),
        other => {
            let found = format!("the pre-tokenizer {other:?}");
            return Err(Error::Unsupported { found, supported: "\"gpt-2\", \"smollm\" and \"llama-bpe\"" });
        }
    };
    let split = |&pattern| -> Box<dyn PreTokenizer> {
        let options = SplitOptions { pattern, delimiter: SplitDelimiterBehavior::Isolate, invert: true };
        Box::new(Split::new(options).expect("the patterns above are valid"))
    };
    Ok((Sequence::from_vec(patterns.iter().map(split).collect()), llama_3))
}

/// With `whole_words`, a word that is in the vocabulary is one token, whatever the merges would make of it.
fn bpe(tokens: &[&str], merges: &[&str], whole_words: bool) -> Result<Bpe, Error> {
    let pairs = merges.iter().map(|merge| match merge.split_once(' ') {
        Some((left, right)) => Ok((left.into(), right.into())),
        None => Err(Error::Malformed(format!("the merge {merge:?} is not a pair of tokens"))),
    });
    let pairs: Vec<_> = pairs.collect::<Result<_, _>>()?;
    // A later entry replaces an earlier one, so the stand-ins remain only for missing bytes.
    let stand_ins = char_to_byte().into_iter().map(|(letter, byte)| (letter.into(), MISSING_BYTE + u32::from(byte)));
    let vocab = Some(stand_ins.chain(tokens.iter().map(|&token| token.to_owned()).zip(0..)).collect());
    Bpe::new(BpeOptions { merges: &pairs, vocab, ignore_merges: whole_words, ..BpeOptions::default() })
        .map_err(|error| Error::Malformed(error.to_string().escape_debug().to_string()))
}
