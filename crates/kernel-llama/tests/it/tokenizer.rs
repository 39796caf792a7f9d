use kernel_dispatch::Format;
use kernel_llama::Tokenizer;

use crate::tiny::{BYTES, END, START, Tiny, WORD, vocabulary};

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
