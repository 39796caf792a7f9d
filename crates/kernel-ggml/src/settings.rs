//! The environment variables.

use std::ffi::OsString;

pub(crate) const REPORT: &str = "KERNELS_PLUGIN_REPORT";
const ESTIMATE: &str = "KERNELS_PLUGIN_ESTIMATE";

/// Read once, as the plug-in is loaded.
#[derive(Debug, PartialEq)]
pub(crate) struct Settings {
    /// Whether mapped weights are copied into the kernels' order. `None` leaves that to the plug-in.
    pub(crate) prepares: Option<bool>,
    /// Whether to say which operations are taken and which are left, and how long they took.
    pub(crate) reports: bool,
    /// The number of threads to make an estimate for.
    pub(crate) estimates: Option<u16>,
}

impl Settings {
    /// An error says why the plug-in is to stay out.
    pub(crate) fn read(variable: impl Fn(&str) -> Option<OsString>) -> Result<Self, String> {
        let variable = |name: &str| variable(name).filter(|value| !value.is_empty());
        let choice = |name: &str, yes: &str, no: &str| match variable(name) {
            Some(value) if value != yes && value != no => {
                Err(format!("{name} is {value:?}, but must be `{yes}` or `{no}`"))
            }
            value => Ok(value.map(|value| value == yes)),
        };
        if choice("KERNELS_PLUGIN_ACTIVE", "1", "0")? == Some(false) {
            return Err("KERNELS_PLUGIN_ACTIVE is 0".to_owned());
        }
        let threads = |value: OsString| {
            let threads = value.to_str().and_then(|value| value.parse().ok()).filter(|n| (2..=1024).contains(n));
            threads.ok_or_else(|| format!("{ESTIMATE} is {value:?}, but must be a number from 2 to 1024"))
        };
        Ok(Self {
            estimates: variable(ESTIMATE).map(threads).transpose()?,
            prepares: choice("KERNELS_PLUGIN_WEIGHTS", "prepared", "mapped")?,
            reports: choice(REPORT, "1", "0")?.unwrap_or(false),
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
        assert_eq!(
            with("KERNELS_PLUGIN_WEIGHTS", ""),
            Ok(Settings { prepares: None, reports: false, estimates: None })
        );
    }

    #[test]
    fn each_variable_changes_its_own_setting() {
        assert_eq!(
            with("KERNELS_PLUGIN_WEIGHTS", "mapped"),
            Ok(Settings { prepares: Some(false), reports: false, estimates: None })
        );
        assert_eq!(with("KERNELS_PLUGIN_REPORT", "1"), Ok(Settings { prepares: None, reports: true, estimates: None }));
        assert_eq!(with(ESTIMATE, "64"), Ok(Settings { prepares: None, reports: false, estimates: Some(64) }));
    }

    #[test]
    fn it_can_be_switched_off() {
        assert_eq!(with("KERNELS_PLUGIN_ACTIVE", "0"), Err("KERNELS_PLUGIN_ACTIVE is 0".to_owned()));
        assert!(with("KERNELS_PLUGIN_ACTIVE", "1").is_ok());
    }

    #[test]
    fn an_unknown_value_is_refused_with_the_choices() {
        let message = r#"KERNELS_PLUGIN_WEIGHTS is "mmap", but must be `prepared` or `mapped`"#;
        assert_eq!(with("KERNELS_PLUGIN_WEIGHTS", "mmap"), Err(message.to_owned()));
        assert!(with(ESTIMATE, "1").unwrap_err().ends_with("must be a number from 2 to 1024"));
    }
}
