//! Reading letters, and writing them as JSON.

mod causes;
mod explaining;
mod fields;
mod grouping;
mod making;
mod masking;
mod masks;
mod reruns;
mod samples;
mod views;
