// Package pgstored has the parts of marks that speak only of Postgres's catalog, so that
// Postgres's side can make and use them without knowing of Kafka's.
package pgstored

import "errors"

// ErrNewerFormat means that a later release wrote something that counts.
var ErrNewerFormat = errors.New("written in a newer format: upgrade unbottle")
