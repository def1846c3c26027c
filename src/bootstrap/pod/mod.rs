//! The static pod: its manifest, and the image that it runs.

mod executable;
mod image;
mod manifest;
mod mounts;
mod path;

pub use executable::Executable;
pub use image::{Image, ImageName};
pub use manifest::{Manifest, PodOptions, image_in};
