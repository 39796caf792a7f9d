//! What the plug-in keeps for the whole process, and its answers to ggml's questions.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io::Write;
use std::sync::{Mutex, PoisonError};

use kernel_dispatch::{Dispatcher, Error, Precision, Scope};

use crate::ffi::{GgmlThreads, Kind, Memory, Node};
use crate::operations;
use crate::settings::Settings;

/// The one table of rows that a model may also multiply by. If it had another home than the output's weights,
/// llama.cpp would keep it twice. Other tables gain nothing from preparing.
const TIED_EMBEDDINGS: &str = "token_embd.weight";

thread_local! {
    static SCOPE: RefCell<Scope> = const { RefCell::new(Scope::new()) };
}

pub(crate) struct Plugin {
    pub(crate) settings: Settings,
    pub(crate) dispatcher: Dispatcher,
    /// For products whose activations must not be rounded.
    exact: Dispatcher,
    reported: Mutex<HashSet<String>>,
}

impl Plugin {
    pub(crate) fn new() -> Result<Self, String> {
        let settings = Settings::read(|name| std::env::var_os(name))?;
        // ggml, too, rounds activations to bf16 for BF16 weights, and to 8 bits for quantised ones.
        let builder = Dispatcher::builder().default_providers().executor(GgmlThreads).precision(Precision::Bf16);
        let dispatcher = builder.build().map_err(|error| error.to_string())?;
        let exact = dispatcher.with_precision(Precision::Exact);
        Ok(Self { settings, dispatcher, exact, reported: Mutex::default() })
    }

    /// The line for ggml's log.
    pub(crate) fn banner(&self) -> String {
        let tier = self.dispatcher.kernels().find_map(|kernel| kernel.target()).map_or("reference", |tier| tier.name());
        let weights = if self.settings.prepares { "prepared" } else { "mapped" };
        format!("active on tier {tier}, with {weights} weights")
    }

    /// Whether one source of a trial operation belongs in the plug-in's buffer.
    pub(crate) fn places(&self, node: &Node, source: usize) -> bool {
        let Some(weights) = node.sources.get(source).filter(|_| self.settings.prepares) else { return false };
        match (node.kind, source) {
            // Left in the mapping, each norm or bias could keep 2 MB of its neighbours resident.
            _ if weights.is_vector() => true,
            (Kind::Product | Kind::IndexedProduct, 0) => operations::check(node).is_ok(),
            (Kind::Rows, 0) => weights.format().is_some() && weights.name() == TIED_EMBEDDINGS,
            _ => false,
        }
    }

    /// Whether a node of a graph is taken.
    pub(crate) fn plan(&self, node: &Node) -> bool {
        let verdict = operations::check(node);
        if self.settings.reports {
            let line = match verdict {
                Ok(()) => format!("took {}", operations::summary(node)),
                Err(reason) => format!("left {}: {reason}", operations::summary(node)),
            };
            let mut reported = self.reported.lock().unwrap_or_else(PoisonError::into_inner);
            if !reported.contains(&line) {
                // Not in ggml's log, which many programs silence. A closed stream is no reason to stop a model.
                let _ = writeln!(std::io::stderr(), "kernel-ggml: {line}");
                reported.insert(line);
            }
        }
        verdict.is_ok()
    }

    /// Computes a node that was taken.
    pub(crate) fn run(&self, node: &Node, memory: Memory<'_>) -> Result<(), Error> {
        let dispatcher = if node.keeps_activations { &self.exact } else { &self.dispatcher };
        SCOPE.with_borrow_mut(|scope| operations::run(node, memory, dispatcher, scope))
    }
}
