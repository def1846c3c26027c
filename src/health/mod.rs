//! Probes of the backends, and the rise and fall judgement of their results.
