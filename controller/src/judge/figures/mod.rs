//! Figures, the doubts on them, and the one way in which a figure is held against a limit.

pub mod graded;
pub mod limits;
pub mod load;
pub mod pooled;
pub mod scorers;
pub mod sendings;
