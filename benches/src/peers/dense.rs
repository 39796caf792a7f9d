//! Libraries that multiply f32 matrices, as contenders.

use std::rc::Rc;

use anyhow::Result;
use kernel_dispatch::{Precision, Scope, Weights};
use kernel_snapshot::Peer;

use crate::cases::Job;
use crate::contender::{Contender, Engine, Run};
use crate::operands::{Floats, Pass};

/// `y[m, n] = x[m, k] · w[n, k]ᵀ` on one thread, as `(x, w, y, [m, n, k])`.
pub(super) type Sgemm = Rc<dyn Fn(&[f32], &[f32], &mut [f32], [usize; 3])>;

/// A library that multiplies f32 matrices.
pub(super) struct DenseLibrary {
    pub(super) name: &'static str,
    pub(super) about: Peer,
    pub(super) sgemm: Sgemm,
}

impl DenseLibrary {
    pub(super) fn contender(&self, job: &Job, original: &Weights) -> Result<Contender> {
        let mut weights = Floats::unwritten(job.case.n * job.case.k);
        original.view().decode(&mut weights)?;
        Ok(Contender {
            name: self.name,
            build: self.about.version.clone(),
            prepared: false,
            untuned: false,
            truth: (original.clone(), Precision::Exact),
            engine: Box::new(Dense { sgemm: self.sgemm.clone(), weights }),
        })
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
