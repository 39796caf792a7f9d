//! Records the spans and events of one thread.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Once;

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};

#[derive(Debug)]
pub struct Trace {
    pub name: &'static str,
    pub level: Level,
    fields: BTreeMap<&'static str, String>,
}

impl Trace {
    pub fn get<const N: usize>(&self, fields: [&str; N]) -> [&str; N] {
        fields.map(|field| self.fields[field].trim_matches('"'))
    }
}

#[derive(Debug)]
pub struct Traces(Vec<Trace>);

impl Traces {
    pub fn named(&self, name: &str) -> Vec<&Trace> {
        self.0.iter().filter(|trace| trace.name == name).collect()
    }

    pub fn only(&self, name: &str) -> &Trace {
        let [trace] = self.named(name)[..] else { panic!("expected one {name} in {self:#?}") };
        trace
    }

    pub fn names(&self) -> Vec<&str> {
        self.0.iter().map(|trace| trace.name).collect()
    }

    /// The provider of each run, in order.
    pub fn providers(&self) -> Vec<&str> {
        self.named("KernelRun").iter().map(|run| run.get(["provider"])[0]).collect()
    }
}

thread_local! {
    static RECORDING: RefCell<Option<Vec<Trace>>> = const { RefCell::new(None) };
}

/// Tracing caches each call site's interest for the whole process, so tests that run side by side need one subscriber,
/// installed before any of them reaches a call site.
pub fn install() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| tracing::subscriber::set_global_default(Recorder).unwrap());
}

pub fn traced<R>(work: impl FnOnce() -> R) -> (R, Traces) {
    install();
    RECORDING.set(Some(Vec::new()));
    let result = work();
    (result, Traces(RECORDING.take().unwrap()))
}

struct Recorder;

fn push(metadata: &Metadata<'static>, record: impl FnOnce(&mut dyn tracing::field::Visit)) {
    assert_eq!(metadata.target(), "kernel_dispatch");
    let mut fields = BTreeMap::new();
    record(&mut |field: &Field, value: &dyn Debug| drop(fields.insert(field.name(), format!("{value:?}"))));
    let trace = Trace { name: metadata.name(), level: *metadata.level(), fields };
    RECORDING.with_borrow_mut(|traces| traces.as_mut().unwrap().push(trace));
}

impl Subscriber for Recorder {
    fn register_callsite(&self, _: &Metadata<'_>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        RECORDING.with_borrow(Option::is_some)
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        push(span.metadata(), |visitor| span.record(visitor));
        Id::from_u64(1)
    }

    fn event(&self, event: &Event<'_>) {
        push(event.metadata(), |visitor| event.record(visitor));
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
