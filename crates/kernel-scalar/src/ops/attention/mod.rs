//! Attention, over keys and values in any of a cache's formats.

mod reference;
mod segmented;
mod softmax;

use std::sync::Arc;

use kernel_api::{AttentionFamily, Kernel, KernelKey, Offer, Promise, Serving};

use crate::request::Request;
use reference::Reference;
use segmented::Segmented;

const SOURCE: &str = "crates/kernel-scalar/src/ops/attention/segmented.rs";

pub(super) const OFFER: Offer<Request> = Offer::new(&AttentionFamily::descriptors(SOURCE, Promise::STANDARD), kernel);

fn kernel(_: &KernelKey, request: Request) -> Arc<dyn Kernel> {
    Arc::new(match request {
        Request::Formula(fma) => Serving::new(Segmented { fma }),
        Request::Reference => Serving::new(Reference),
    })
}
