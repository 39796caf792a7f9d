//! The other libraries that are measured.

#[cfg(feature = "faer")]
mod faer;
mod ggml;
#[allow(unsafe_code)]
mod openblas;

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::Result;
use kernel_dispatch::{Precision, Scope, Weights};
use kernel_native::Native;
use kernel_snapshot::{Peer, Suite};

use crate::Options;
use crate::cases::Job;
use crate::contender::{Contender, Engine, Run};
use crate::operands::{Floats, Pass};

/// `y[m, n] = x[m, k] · w[n, k]ᵀ` on one thread, as `(x, w, y, [m, n, k])`.
type Sgemm = Rc<dyn Fn(&[f32], &[f32], &mut [f32], [usize; 3])>;

/// A library that multiplies f32 matrices.
struct DenseLibrary {
    name: &'static str,
    about: Peer,
    sgemm: Sgemm,
}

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
            let mut weights = Floats::unwritten(job.case.n * job.case.k);
            copies[0].view().decode(&mut weights)?;
            all.push(Contender {
                name: library.name,
                build: library.about.version.clone(),
                prepared: false,
                untuned: false,
                truth: (copies[0].clone(), Precision::Exact),
                engine: Box::new(Dense { sgemm: library.sgemm.clone(), weights }),
            });
        }
        Ok(all)
    }
}

struct Dense {
    sgemm: Sgemm,
    weights: Floats,
}

impl Engine for Dense {
    fn bind<'a>(&'a self, pass: &'a Pass<'_>, y: &'a mut [f32], _: &'a mut Scope) -> Result<Run<'a>> {
        let case = &pass.job.case;
        Ok(Box::new(move || {
            (self.sgemm)(&pass.x, &self.weights, y, [case.m, case.n, case.k]);
            Ok(())
        }))
    }
}
