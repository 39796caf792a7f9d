//! The environment variables.

use std::ffi::OsString;

/// Read once, as the plug-in is loaded.
#[derive(Debug, PartialEq)]
pub(crate) struct Settings {
    /// Whether weights are copied into the kernels' order, or read where llama.cpp has them.
    pub(crate) prepares: bool,
    /// Whether to say which operations are taken and which are left.
    pub(crate) reports: bool,
}

impl Settings {
    pub(crate) fn read(variable: impl Fn(&str) -> Option<OsString>) -> Result<Self, String> {
        let is_other = |name: &str, default: &str, other: &str| match variable(name) {
            Some(value) if value == other => Ok(true),
            Some(value) if value != default && !value.is_empty() => {
                Err(format!("{name} is {value:?}, but must be `{default}` or `{other}`"))
            }
            _ => Ok(false),
        };
        Ok(Self {
            prepares: !is_other("KERNELS_PLUGIN_WEIGHTS", "prepared", "mapped")?,
            reports: is_other("KERNELS_PLUGIN_REPORT", "0", "1")?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Result<Settings, String> {
        Settings::read(|asked| (asked == name).then(|| value.into()))
    }

    #[test]
    fn an_empty_variable_means_the_default() {
        assert_eq!(with("KERNELS_PLUGIN_WEIGHTS", ""), Ok(Settings { prepares: true, reports: false }));
    }

    #[test]
    fn each_variable_changes_its_own_setting() {
        assert_eq!(with("KERNELS_PLUGIN_WEIGHTS", "mapped"), Ok(Settings { prepares: false, reports: false }));
        assert_eq!(with("KERNELS_PLUGIN_REPORT", "1"), Ok(Settings { prepares: true, reports: true }));
    }

    #[test]
    fn an_unknown_value_is_refused_with_the_choices() {
        let message = r#"KERNELS_PLUGIN_WEIGHTS is "mmap", but must be `prepared` or `mapped`"#;
        assert_eq!(with("KERNELS_PLUGIN_WEIGHTS", "mmap"), Err(message.to_owned()));
    }
}
