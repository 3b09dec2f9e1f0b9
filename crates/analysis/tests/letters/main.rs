//! Reading letters, and writing them as JSON.

mod causes;
mod fields;
mod grouping;
mod making;
mod masking;
mod reruns;
mod samples;
mod views;
