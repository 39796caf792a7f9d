//! The other libraries that are measured.

mod dense;
#[cfg(feature = "faer")]
mod faer;
mod ggml;
#[allow(unsafe_code)]
mod openblas;

use std::collections::BTreeMap;

use anyhow::Result;
use kernel_dispatch::Weights;
use kernel_native::Native;
use kernel_snapshot::{Peer, Suite};

use self::dense::DenseLibrary;
use crate::cases::Job;
use crate::contender::Contender;
use crate::options::Options;

pub(crate) struct Peers {
    pub(crate) ggml: Option<Native>,
    dense: Vec<DenseLibrary>,
}

impl Peers {
    /// Loads the peers that the jobs need, and says on standard error which are missing or slowed.
    pub(crate) fn load(options: &Options, jobs: &[Job]) -> Result<Self> {
        let ggml = match &options.ggml {
            _ if options.no_ggml => None,
            Some(folder) => Some(Native::load_from(folder)?),
            None => Some(Native::load()?),
        };
        if let Some(missing) = ggml.as_ref().map(Native::missing_features).filter(|missing| !missing.is_empty()) {
            eprintln!(
                "warning: this ggml was built without {}, which this CPU has. It is no fair yardstick, and its \
                 timings are marked as untuned. `cargo xtask ggml` builds a tuned copy.",
                missing.join(", ")
            );
        }
        let mut dense = Vec::new();
        if jobs.iter().any(|job| job.case.suite == Suite::F32) {
            #[cfg(feature = "faer")]
            dense.push(faer::library());
            #[cfg(not(feature = "faer"))]
            eprintln!("note: faer is left out, since this program was built without the feature `faer`");
            match openblas::library() {
                Ok(library) => dense.push(library),
                Err(error) => eprintln!("note: OpenBLAS is left out ({error}). On Debian, install libopenblas0"),
            }
        }
        Ok(Self { ggml, dense })
    }

    pub(crate) fn describe(&self) -> BTreeMap<String, Peer> {
        let ggml = self.ggml.iter().map(|native| ("ggml".to_owned(), ggml::describe(native)));
        ggml.chain(self.dense.iter().map(|library| (library.name.to_owned(), library.about.clone()))).collect()
    }

    pub(crate) fn contenders(&self, job: &Job, copies: &[Weights]) -> Result<Vec<Contender>> {
        let mut all = Vec::new();
        let native = self.ggml.as_ref().filter(|native| native.supports(job.format));
        if let Some(native) = native.filter(|_| !matches!(job.case.suite, Suite::Scalar | Suite::Exact)) {
            all.extend(ggml::contenders(native, job, copies)?);
        }
        for library in self.dense.iter().filter(|_| job.case.suite == Suite::F32) {
            all.push(library.contender(job, &copies[0])?);
        }
        Ok(all)
    }
}
