//! Byte-level BPE from `rten-text`, with the vocabulary and the merges in the model's file.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::HashSet;
use std::fmt;

use kernel_gguf::{Array, Gguf, Metadata};
use rten_text::models::{Bpe, BpeOptions, Model, char_to_byte};
use rten_text::pre_tokenizers::{GPT2_REGEX, PreTokenizer, Sequence, Split, SplitDelimiterBehavior, SplitOptions};

use crate::error::Error;
use crate::token_kinds::{self, Kind};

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
    /// The tokens that are matched whole, longest first.
    special: Vec<(String, u32)>,
    /// The token that opens every text, if the model wants one.
    start: Option<u32>,
    /// Likewise, the token that closes it.
    close: Option<u32>,
    ends: Vec<u32>,
}

impl Tokenizer {
    /// Reads a file's vocabulary, which must be byte-level BPE that splits words as GPT-2, SmolLM or Llama 3 does.
    pub fn load(file: &Gguf) -> Result<Self, Error> {
        const SUPPRESSED: &str = "tokenizer.ggml.suppress_tokens";
        let metadata = file.metadata();
        let rules = Rules::read(metadata)?;
        if metadata.optional::<Array>(SUPPRESSED)?.is_some_and(|ids| !ids.is_empty()) {
            return Err(Error::Unsupported { found: SUPPRESSED.into(), supported: "no way to ban a token" });
        }
        let tokens: Vec<&[u8]> = metadata.get("tokenizer.ggml.tokens")?;
        let tokens: Vec<_> = tokens.into_iter().map(String::from_utf8_lossy).collect();
        let (kinds, ends) = token_kinds::read(metadata, &tokens)?;

        let byte_of = char_to_byte();
        let (mut pieces, mut special) = (Vec::new(), Vec::new());
        for ((id, token), kind) in (0..).zip(&tokens).zip(kinds) {
            if matches!(kind, Kind::Control | Kind::Literal) && !token.is_empty() {
                special.push((token.to_string(), id));
            }
            let spelled: Option<Vec<u8>> = match kind {
                Kind::Control | Kind::Unused => Some(Vec::new()),
                Kind::Literal => None,
                Kind::Normal => token.chars().map(|letter| byte_of.get(&letter).copied()).collect(),
            };
            pieces.push(spelled.unwrap_or_else(|| token.as_bytes().into()));
        }
        special.sort_by_key(|(token, _)| Reverse(token.len()));

        let added = |role: &str, default: bool| {
            let add = metadata.optional(&format!("tokenizer.ggml.add_{role}_token"))?.unwrap_or(default);
            add.then(|| metadata.get(&format!("tokenizer.ggml.{role}_token_id"))).transpose()
        };
        Ok(Self {
            words: rules.splitter(),
            bpe: bpe(&tokens, &metadata.get::<Vec<&str>>("tokenizer.ggml.merges")?, rules.whole_words)?,
            pieces,
            special,
            start: added("bos", rules.add_start)?,
            close: added("eos", false)?,
            ends,
        })
    }

    /// The ids of `text`, between the model's opening and closing tokens if it has them. Special tokens, such as
    /// `<|im_start|>`, are recognised: where two overlap, the longer.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, Error> {
        // Runs of plain text, each with the token that follows it.
        let mut runs = vec![(text, self.close)];
        for (token, id) in self.special.iter().filter(|(token, _)| text.contains(token)) {
            for (run, next) in std::mem::take(&mut runs) {
                runs.extend(run.split(token).map(|part| (part, Some(*id))));
                runs.last_mut().expect("a split has at least one part").1 = next;
            }
        }
        let mut ids = Vec::from_iter(self.start);
        for (run, next) in runs {
            self.encode_plain(run, &mut ids)?;
            ids.extend(next);
        }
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

/// What a pre-tokenizer's name stands for in llama.cpp.
struct Rules {
    /// These cut text, one after another, into the words that merges stay within.
    patterns: &'static [&'static str],
    /// Whether a word that is in the vocabulary is one token, whatever the merges would make of it.
    whole_words: bool,
    /// Whether a text has an opening token, if the file does not say.
    add_start: bool,
}

impl Rules {
    fn read(metadata: Metadata<'_>) -> Result<Self, Error> {
        let kind: &str = metadata.get("tokenizer.ggml.model")?;
        if kind != "gpt2" {
            let found = format!("the tokenizer {kind:?}");
            return Err(Error::Unsupported { found, supported: "only byte-level BPE, which files call \"gpt2\"" });
        }
        let (patterns, whole_words, add_start): (&[&str], _, _) = match metadata.get("tokenizer.ggml.pre")? {
            "gpt-2" => (&[GPT2_REGEX], false, false),
            "smollm" => (&[r"\p{N}", GPT2_REGEX], false, false),
            "llama-bpe" | "llama3" | "llama-v3" | "falcon3" | "falcon-h1" | "pixtral" | "midm-2.0" | "lfm2"
            | "jina-v5-nano" => (&[LLAMA_3_REGEX], true, true),
            "glm4" | "glm5" => (&[LLAMA_3_REGEX], true, false),
            "dbrx" | "smaug-bpe" | "chatglm-bpe" => (&[LLAMA_3_REGEX], false, false),
            other => {
                let found = format!("the pre-tokenizer {other:?}");
                return Err(Error::Unsupported { found, supported: "\"gpt-2\", \"smollm\" and Llama 3's" });
            }
        };
        Ok(Self { patterns, whole_words, add_start })
    }

    fn splitter(&self) -> Sequence {
        let split = |&pattern| -> Box<dyn PreTokenizer> {
            let options = SplitOptions { pattern, delimiter: SplitDelimiterBehavior::Isolate, invert: true };
            Box::new(Split::new(options).expect("the patterns above are valid"))
        };
        Sequence::from_vec(self.patterns.iter().map(split).collect())
    }
}

fn bpe(tokens: &[Cow<'_, str>], merges: &[&str], whole_words: bool) -> Result<Bpe, Error> {
    // A repeated merge keeps its first rank, where `rten-text` would give it the last.
    let mut seen = HashSet::new();
    let pairs = merges.iter().filter(|&merge| seen.insert(merge)).map(|merge| match merge.split_once(' ') {
        Some((left, right)) => Ok((left.into(), right.into())),
        None => Err(Error::Malformed(format!("the merge {merge:?} is not a pair of tokens"))),
    });
    let pairs: Vec<_> = pairs.collect::<Result<_, _>>()?;
    // A later entry replaces an earlier one, so the stand-ins remain only for missing bytes.
    let stand_ins = char_to_byte().into_iter().map(|(letter, byte)| (letter.into(), MISSING_BYTE + u32::from(byte)));
    let vocab = Some(stand_ins.chain(tokens.iter().map(|token| token.to_string()).zip(0..)).collect());
    Bpe::new(BpeOptions { merges: &pairs, vocab, ignore_merges: whole_words, ..BpeOptions::default() })
        .map_err(|error| Error::Malformed(error.to_string().escape_debug().to_string()))
}
