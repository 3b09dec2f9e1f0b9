//! Reading letters, and writing them as JSON.

mod causes;
mod making;
mod masking;
mod samples;
mod views;
