// Package consumer reads a namespace's transactions from Kafka.
//
// A [Consumer] delivers the source's committed transactions under [the promise].
// It rides out lost connections, logging each attempt. Its memory is bounded, and
// what does not fit goes through a private file.
//
// The caller owes three things:
//
//   - Handle truncation. A snapshot, which may come at any time, is a Truncate of
//     each table that it replaces and then their rows. [unbottle.Handler] makes
//     the compiler insist on this.
//   - Check the error of every change, and apply nothing of a transaction whose
//     changes ended in one.
//   - Save a transaction's Position only once it is handled, and resume with
//     [FromPosition]. Package pgsink does that exactly once for writes to Postgres,
//     and [Config.Group] does it at least once for anything else.
//
// Do not pass transactions from the loop to other goroutines, since the position
// would pass unfinished work. [Consumer.Parallel] runs a slow handler on many workers.
//
// [the promise]: https://github.com/unbottle/unbottle/blob/main/docs/guarantees.md#the-promise
package consumer
