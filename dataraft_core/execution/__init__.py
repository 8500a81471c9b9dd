"""The one executor: plan, acquire, transform, gate, commit, record. It knows adapters only by protocol."""
