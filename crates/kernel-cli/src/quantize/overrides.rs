//! `--tensor`, `--tensor-type` and `--tensor-type-file`. The first match wins, so their order among each other counts.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{ArgMatches, Command, FromArgMatches};
use kernel_quantize::model::Override;

use crate::text::note;

/// A line for each tensor of the largest models is a tenth of this.
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
struct Flags {
    /// Give FORMAT to the matrices whose names contain this regular expression. May be repeated: the first match wins
    #[arg(long, value_name = "PATTERN=FORMAT", value_parser = Override::parse)]
    tensor: Vec<Override>,
    /// The same as llama-quantize does it: the pattern may match nothing, and a mix does not count what it matches
    #[arg(long, value_name = "PATTERN=FORMAT", value_parser = Override::llama_cpp)]
    tensor_type: Vec<Override>,
    /// A text file of values for --tensor-type, with spaces or line ends between them
    #[arg(long, value_name = "FILE")]
    tensor_type_file: Vec<PathBuf>,
}

enum Given {
    One(Override),
    File(PathBuf),
}

/// The three flags' values, in the order of the command line.
pub struct Overrides(Vec<Given>);

impl Overrides {
    pub fn read(&self) -> Result<Vec<Override>> {
        let mut all = Vec::new();
        for given in &self.0 {
            match given {
                Given::One(rule) => all.push(rule.clone()),
                Given::File(path) => {
                    all.extend(read_list(path).with_context(|| format!("--tensor-type-file {path:?}"))?)
                }
            }
        }
        Ok(all)
    }
}

fn read_list(path: &Path) -> Result<Vec<Override>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it has over {MAX_FILE_BYTES} bytes");
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_damaged && !text.contains('\0'), "it is no text in UTF-8, or in UTF-16 with a byte order mark");
    let list = Override::llama_cpp_list(&text)?;
    if list.is_empty() {
        note(format_args!("warning: --tensor-type-file {path:?} is empty"));
    }
    Ok(list)
}

impl FromArgMatches for Overrides {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let Flags { tensor, tensor_type, tensor_type_file } = Flags::from_arg_matches(matches)?;
        let places = |id| matches.indices_of(id).into_iter().flatten();
        let rules = places("tensor").zip(tensor).chain(places("tensor_type").zip(tensor_type));
        let mut all: Vec<_> = rules.map(|(place, rule)| (place, Given::One(rule))).collect();
        all.extend(places("tensor_type_file").zip(tensor_type_file.into_iter().map(Given::File)));
        all.sort_by_key(|&(place, _)| place);
        Ok(Self(all.into_iter().map(|(_, given)| given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

impl clap::Args for Overrides {
    fn augment_args(command: Command) -> Command {
        Flags::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Flags::augment_args_for_update(command)
    }
}
