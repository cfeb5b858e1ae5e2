//! Figures, the doubts on them, and the one way in which a figure is held against a limit.

pub mod batches;
pub mod conditions;
mod figure;
pub mod graded;
pub mod load;
pub mod pooled;
pub mod scorers;

pub use figure::Figure;
