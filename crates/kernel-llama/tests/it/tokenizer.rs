use kernel_dispatch::Format;
use kernel_llama::Tokenizer;

use crate::tiny::{BYTES, END, START, Tiny, VOCABULARY, WORD, vocabulary};

const HE: u32 = BYTES;
const SPACE_THE: u32 = BYTES + 2;
const N12: u32 = BYTES + 3;
const N123: u32 = BYTES + 4;

fn tokenizer(pre: &str) -> Tokenizer {
    Tokenizer::load(&Tiny::new(Format::F32).key("tokenizer.ggml.pre", pre).file()).unwrap()
}

fn bytes(text: &str) -> Vec<u32> {
    text.bytes().map(u32::from).collect()
}

#[test]
fn merges_apply_in_order_within_words() {
    assert_eq!(tokenizer("gpt-2").encode("the  the").unwrap(), [b't'.into(), HE, b' '.into(), SPACE_THE]);
}

#[test]
fn each_pre_tokenizer_cuts_numbers_its_own_way() {
    assert_eq!(tokenizer("gpt-2").encode("3123").unwrap(), [b'3'.into(), N123]);
    assert_eq!(tokenizer("smollm").encode("3123").unwrap(), bytes("3123"));
    assert_eq!(tokenizer("llama-bpe").encode("3123").unwrap(), [START, b'3'.into(), N12, b'3'.into()]);
}

#[test]
fn only_llama_3_takes_a_whole_word_that_no_merge_makes() {
    assert_eq!(tokenizer("llama-bpe").encode(" cat").unwrap(), [START, WORD]);
    assert_eq!(tokenizer("gpt-2").encode(" cat").unwrap(), bytes(" cat"));
}

#[test]
fn special_tokens_are_matched_whole_and_print_nothing() {
    let tokenizer = tokenizer("smollm");
    assert_eq!(tokenizer.encode("<s>he</s><").unwrap(), [START, HE, END, b'<'.into()]);
    assert_eq!(tokenizer.piece(END).unwrap(), b"");
    assert!(tokenizer.is_end(END) && !tokenizer.is_end(START));
}

#[test]
fn the_pieces_of_any_text_spell_it_again() {
    let text = "  the café's 12 ☕\r\n\n\t日本語 \u{0}\u{ad}  ";
    for tokenizer in ["gpt-2", "smollm", "llama-bpe"].map(tokenizer) {
        let pieces: Vec<&[u8]> =
            tokenizer.encode(text).unwrap().iter().map(|&id| tokenizer.piece(id).unwrap()).collect();
        assert_eq!(pieces.concat(), text.as_bytes());
    }
}

#[test]
fn a_byte_with_no_token_is_an_error_only_in_a_text_that_has_it() {
    let mut tokens = vocabulary();
    tokens[4] = "unused".into();
    let tokenizer = Tokenizer::load(&Tiny::new(Format::F32).key("tokenizer.ggml.tokens", tokens).file()).unwrap();
    assert_eq!(tokenizer.encode("he").unwrap(), [HE]);
    assert!(tokenizer.encode("he\u{4}").unwrap_err().to_string().contains("no token for byte 0x04"));
}

/// The first id that [`extended`] adds.
const ADDED: u32 = VOCABULARY as u32;

/// A vocabulary with more tokens, each with its GGUF type.
fn extended(added: &[(&str, i32)]) -> Tiny {
    let tokens =
        vocabulary().into_iter().map(|token| (token, 1)).chain(added.iter().map(|&(t, kind)| (t.into(), kind)));
    let (tokens, types): (Vec<String>, Vec<i32>) = tokens.unzip();
    Tiny::new(Format::F32).key("tokenizer.ggml.tokens", tokens).key("tokenizer.ggml.token_type", types)
}

fn load(tiny: Tiny) -> Tokenizer {
    Tokenizer::load(&tiny.file()).unwrap()
}

#[test]
fn llama_3s_rule_has_other_names_with_their_own_defaults() {
    let number = vec![b'3'.into(), N12, b'3'.into()];
    for (names, start, word) in [
        ("llama3 llama-v3 falcon3 falcon-h1 pixtral midm-2.0 lfm2 jina-v5-nano", vec![START], vec![WORD]),
        ("glm4 glm5", vec![], vec![WORD]),
        ("dbrx smaug-bpe chatglm-bpe", vec![], bytes(" cat")),
    ] {
        for name in names.split(' ') {
            assert_eq!(tokenizer(name).encode("3123 cat").unwrap(), [&start[..], &number, &word].concat(), "{name}");
        }
    }
}

#[test]
fn a_file_may_ask_for_an_opening_and_a_closing_token() {
    let tiny = extended(&[]).key("tokenizer.ggml.add_bos_token", true).key("tokenizer.ggml.add_eos_token", true);
    let tokenizer = load(tiny);
    assert_eq!(tokenizer.encode("he").unwrap(), [START, HE, END]);
    assert_eq!(tokenizer.encode("</s>").unwrap(), [START, END, END]);
}

#[test]
fn a_tokens_type_says_whether_it_is_matched_whole_and_printed() {
    let tokenizer = load(extended(&[("<unk>", 2), ("<a b>", 4), ("<x>", 5)]));
    assert_eq!(tokenizer.encode("<unk><a b><x>").unwrap(), [vec![ADDED, ADDED + 1], bytes("<x>")].concat());
    assert_eq!([0, 1, 2].map(|index| tokenizer.piece(ADDED + index).unwrap()), [&b""[..], b"<a b>", b""]);
}

#[test]
fn of_two_special_tokens_that_overlap_the_longer_is_taken() {
    let tokenizer = load(extended(&[("ab", 4), ("bcd", 4)]));
    assert_eq!(tokenizer.encode("abcdab").unwrap(), [b'a'.into(), ADDED + 1, ADDED]);
}

#[test]
fn a_turn_ends_at_tokens_that_the_file_does_not_name() {
    let added = ["<|im_end|>", "<|eot_id|>", "<|end|>", "<|file_sep|>", "<stop>", "<|fim_prefix|>", "<|im_start|>"];
    let tokenizer = load(extended(&added.map(|token| (token, 1))).key("tokenizer.ggml.fim_pad_token_id", ADDED + 4));
    let ends: Vec<u32> = (0..ADDED + 7).filter(|&id| tokenizer.is_end(id)).collect();
    assert_eq!(ends, [END, ADDED, ADDED + 1, ADDED + 2, ADDED + 3, ADDED + 4]);
    assert_eq!(tokenizer.encode("<|eot_id|><|fim_prefix|>").unwrap(), [ADDED + 1, ADDED + 5]);
}

#[test]
fn the_end_of_a_message_does_not_end_a_turn_that_has_its_own_marks() {
    let tokenizer = load(extended(&[("<|end|>", 3), ("<|call|>", 3), ("<|return|>", 3)]));
    assert_eq!([0, 1, 2].map(|index| tokenizer.is_end(ADDED + index)), [false, true, true]);
}

#[test]
fn a_repeated_merge_keeps_its_first_rank() {
    let tokenizer = load(extended(&[("ab", 1), ("bc", 1)]).key("tokenizer.ggml.merges", vec!["a b", "b c", "a b"]));
    assert_eq!(tokenizer.encode("abc").unwrap(), [ADDED, b'c'.into()]);
}
