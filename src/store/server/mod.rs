//! The stores on a server.
//!
//! To add one, implement [`driver::Driver`] in a folder of its own, and list it in [`PRODUCTS`].
//! [`session`] does the rest: time limits, reconnecting, retrying commits, and the lease.

#[cfg(feature = "server")]
mod driver;
#[cfg(feature = "etcd")]
mod etcd;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "server")]
mod rows;
#[cfg(feature = "server")]
mod session;
#[cfg(feature = "server")]
mod tls;

use anyhow::{Context, Result};

use super::interface::Store;
use super::url::Url;
use crate::model::token::Token;

const PRODUCTS: &[Product] = &[
    #[cfg(feature = "redis")]
    Product::of::<redis::Redis>(),
    #[cfg(feature = "etcd")]
    Product::of::<etcd::Etcd>(),
    #[cfg(feature = "postgres")]
    Product::of::<postgres::Postgres>(),
];

struct Product {
    schemes: &'static [&'static str],
    parameters: &'static [&'static str],
    check: fn(&Url) -> Result<()>,
    open: fn(&Url, Token) -> Result<Box<dyn Store>>,
}

#[cfg(feature = "server")]
impl Product {
    const fn of<D: driver::Driver>() -> Self {
        Self {
            schemes: D::SCHEMES,
            parameters: D::PARAMETERS,
            check: D::check,
            open: |url, token| Ok(Box::new(session::Session::<D>::new(url, token)?)),
        }
    }
}

fn product(scheme: &str) -> Result<&'static Product> {
    let found = PRODUCTS.iter().find(|product| product.schemes.contains(&scheme.to_lowercase().as_str()));
    found.with_context(|| format!("the store's URL must begin with {}", schemes()))
}

/// The schemes of this build, for a message.
pub fn schemes() -> String {
    let all: Vec<_> =
        PRODUCTS.iter().flat_map(|product| product.schemes).map(|scheme| format!("{scheme}://")).collect();
    if all.is_empty() { "a server's scheme, but this mutex was built without any".into() } else { all.join(", ") }
}

pub fn parse(scheme: &str, text: &str) -> Result<Url> {
    let product = product(scheme)?;
    let url = Url::parse(text, product.parameters)?;
    (product.check)(&url)?;
    Ok(url)
}

pub fn open(url: &Url, token: Token) -> Result<Box<dyn Store>> {
    (product(&url.scheme)?.open)(url, token)
}
