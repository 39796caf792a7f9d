//! ggml as a C program runs it: one graph, built ahead, that writes straight to its outputs.

use anyhow::Result;
use kernel_dispatch::{Operation, Scope, Weights};
use kernel_native::Native;
use kernel_native::tools::{self, Repacked, Source};
use kernel_snapshot::Peer;

use crate::cases::Job;
use crate::contender::{Contender, Engine, Run};
use crate::operands::Pass;

pub(super) fn describe(native: &Native) -> Peer {
    Peer {
        version: native.version().to_owned(),
        features: native.features().to_vec(),
        missing_features: native.missing_features().into_iter().map(str::to_owned).collect(),
    }
}

/// ggml in file order, and repacked if it can be. In a transposed case it gets the rows that it reads fastest, as
/// llama.cpp arranges by storing its values transposed.
pub(super) fn contenders(native: &Native, job: &Job, copies: &[Weights]) -> Result<Vec<Contender>> {
    let mut layouts = vec![Copies::InPlace(copies.to_vec())];
    if job.operation != Operation::BatchedMatmul {
        let repacked = copies.iter().map(|copy| tools::repack(native, &copy.view()).transpose());
        layouts.extend(repacked.collect::<Option<Result<_, _>>>().transpose()?.map(Copies::Repacked));
    }
    let contender = |layout| Contender {
        name: "ggml",
        build: native.version().to_owned(),
        prepared: matches!(layout, Copies::Repacked(_)),
        untuned: !native.missing_features().is_empty(),
        truth: (copies[0].clone(), Native::PRECISION),
        engine: Box::new(Ggml { native: native.clone(), copies: layout }),
    };
    Ok(layouts.into_iter().map(contender).collect())
}

enum Copies {
    InPlace(Vec<Weights>),
    Repacked(Vec<Repacked>),
}

struct Ggml {
    native: Native,
    copies: Copies,
}

impl Engine for Ggml {
    fn bind<'a>(&'a self, pass: &'a Pass<'_>, y: &'a mut [f32], scope: &'a mut Scope) -> Result<Run<'a>> {
        let (case, mut graph) = (&pass.job.case, tools::graph(&self.native, pass.steps.len().try_into()?)?);
        for (step, y) in pass.steps.iter().zip(y.chunks_exact_mut(pass.output_len())) {
            let w = match &self.copies {
                Copies::InPlace(copies) => Source::InPlace(copies[step.copy].view()),
                Copies::Repacked(copies) => Source::Repacked(&copies[step.copy]),
            };
            match pass.job.operation {
                Operation::IndexedMatmul => graph.indexed(w, &pass.x, (&step.ids, case.batch), y)?,
                _ => graph.matmul(w, &pass.x, case.batch, y)?,
            }
        }
        Ok(Box::new(move || Ok(graph.compute(case.threads, scope)?)))
    }
}
