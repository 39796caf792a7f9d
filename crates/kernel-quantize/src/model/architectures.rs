//! The architectures of llama.cpp 1.0, by their names in `general.architecture`.

/// Add one only with its exceptions in `roles.rs`: until then, its unfamiliar matrices are copied, which is always safe.
#[rustfmt::skip]
pub(super) const KNOWN: &[&str] = &[
    "afmoe", "apertus", "arcee", "arctic", "arwkv7", "baichuan", "bailingmoe", "bailingmoe2", "bailingmoe3", "beam",
    "bert", "bitnet", "bloom", "chameleon", "chatglm", "clef", "clip", "clover_moe", "codeshell", "cogvlm", "cohere2",
    "cohere2moe", "command-r", "dbrx", "deci", "deepseek", "deepseek2", "deepseek2-ocr", "deepseek32", "deepseek4",
    "deepseek41", "dflash", "domynedge", "dots1", "dots3note", "dream", "eagle3", "ernie4_5", "ernie4_5-moe",
    "eurobert", "exaone", "exaone-moe", "exaone4", "falcon", "falcon-h1", "flint", "gemma", "gemma-embedding",
    "gemma-embedding2", "gemma2", "gemma3", "gemma3n", "gemma4", "gemma4-assistant", "glm-dsa", "glm4", "glm4moe",
    "glm5-next", "gpt-oss", "gpt2", "gptj", "gptneox", "granite", "granite_swa", "granitehybrid", "granitemoe",
    "graniteswitch", "grok", "grovemoe", "hrm_text", "hunyuan-dense", "hunyuan-moe", "hunyuan_vl", "hy_v3", "hy_v4",
    "inkling2", "inkling2_loop", "internlm2", "jais", "jais2", "jamba", "jina-bert-v2", "jina-bert-v3", "k2-horizon",
    "kimi-k3", "kimi-k31", "kimi-linear", "kokoro", "kolibri1", "laguna", "lfm2", "lfm2moe", "lfm3", "limite", "llada",
    "llada-moe", "llama", "llama-embed", "llama4", "maincoder", "maion-coder", "mamba", "mamba2", "maple", "mellum",
    "metis16", "mimo2", "minicpm", "minicpm3", "minimax-01", "minimax-m2", "minimax-m3", "mistral-large4", "mistral3",
    "mistral4", "modern-bert", "moshi", "mpt", "muse-glimmer", "muse-spark", "nanbeige", "nemotron", "nemotron_h",
    "nemotron_h_moe", "neo-bert", "nomic-bert", "nomic-bert-moe", "olmo", "olmo2", "olmoe", "openelm", "orion",
    "paddleocr", "pangu-embedded", "phi2", "phi3", "phimoe", "plamo", "plamo2", "plamo3", "plm", "pockettts", "qwen",
    "qwen2", "qwen2moe", "qwen2vl", "qwen3", "qwen35", "qwen35moe", "qwen3moe", "qwen3next", "qwen3tts", "qwen3vl",
    "qwen3vlmoe", "qwen4exp", "refact", "ricursive", "rnd1", "rwkv6", "rwkv6qwen2", "rwkv7", "seed_oss", "sensenova_u1",
    "smallthinker", "smollm3", "spark2_5", "stablelm", "starcoder", "starcoder2", "step35", "t5", "t5encoder", "talkie",
    "tiny-voca", "vllm-decision2", "wavtokenizer-dec", "xing4_0", "xverse", "zaya1", "zonos3",
];

/// llama.cpp loads the scales of `roles::SCALED` in every architecture, but a graph can then leave one out in silence.
/// In these architectures, that may happen to the stems with this start.
///
/// The first two rows are those whose source shows it, or whose test model's logits change when weights are multiplied
/// by 4 and their scales divided by it. The last are those that have no such model.
#[rustfmt::skip]
const IGNORED_SCALES: &[(&[&str], &str)] = &[
    (&["bailingmoe3", "deepseek2", "glm5-next", "hrm_text", "kimi-linear", "mistral-large4", "mistral4"], "attn_"),
    (&["kimi-k3", "kimi-k31"], ""),
    (&[
        "apertus", "arwkv7", "bert", "bitnet", "chameleon", "clef", "clip", "deepseek2-ocr", "dflash", "eagle3",
        "eurobert", "gemma-embedding", "gemma-embedding2", "gemma3n", "gemma4-assistant", "gptj", "graniteswitch",
        "inkling2_loop", "jina-bert-v2", "jina-bert-v3", "kokoro", "llama-embed", "modern-bert", "neo-bert",
        "nomic-bert", "nomic-bert-moe", "plm", "rwkv6", "rwkv6qwen2", "rwkv7", "sensenova_u1", "step35", "t5",
        "t5encoder", "tiny-voca", "vllm-decision2", "wavtokenizer-dec",
    ], ""),
];

pub(super) fn may_ignore_scale(architecture: &str, stem: &str) -> bool {
    IGNORED_SCALES.iter().any(|(architectures, start)| architectures.contains(&architecture) && stem.starts_with(start))
}
