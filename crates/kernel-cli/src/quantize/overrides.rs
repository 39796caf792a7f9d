//! `--tensor PATTERN=FORMAT`

use std::str::FromStr;

use kernel_dispatch::Format;
use regex_lite::Regex;

use crate::options::parse_format;

#[derive(Clone)]
pub struct Override {
    pub pattern: Regex,
    pub format: Format,
}

impl FromStr for Override {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.rsplit_once('=').filter(|(pattern, _)| !pattern.is_empty());
        let (pattern, format) = parts.ok_or("write it as PATTERN=FORMAT, such as ffn_down=Q6_K")?;
        // No regular expression starts with a star, so one that does is meant as the shell's.
        let pattern = if pattern.starts_with('*') { pattern.replace('*', ".*") } else { pattern.to_owned() };
        let pattern = Regex::new(&pattern).map_err(|cause| format!("the pattern is no regular expression: {cause}"))?;
        Ok(Self { pattern, format: parse_format(format)? })
    }
}
