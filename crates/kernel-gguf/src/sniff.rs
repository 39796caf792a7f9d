//! Names what people download by mistake.

/// What a file that lacks the GGUF magic seems to be, from its first bytes.
pub(crate) fn identify(start: &[u8]) -> &'static str {
    let start = &start[..start.len().min(256)];
    let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start();
    match start {
        [] => "it is empty; download it again",
        // An 8-byte length, then a JSON object.
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => {
            "it is a safetensors file; convert the model to GGUF, or download that form"
        }
        [b'P', b'K', 3, 4, ..] => {
            "it is a zip archive or a PyTorch checkpoint; unpack it, or convert the model to GGUF"
        }
        [b'l', b'm', b'g', b'g', ..] | [b'f', b'm', b'g', b'g', ..] | [b't', b'j', b'g', b'g', ..] => {
            "it is in a GGML format that came before GGUF; convert it, or download a newer file"
        }
        _ if text.starts_with(b"version https://git-lfs") => {
            "it is a Git LFS pointer; fetch the model with `git lfs pull`"
        }
        _ if text.starts_with(b"<") => "it is an HTML or XML page; download the file itself, not the page about it",
        _ if text.starts_with(b"{") => "it is JSON, perhaps a server's error message; download the model again",
        _ => "it does not start with the bytes GGUF",
    }
}
