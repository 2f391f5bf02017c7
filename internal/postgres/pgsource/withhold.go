package pgsource

import (
	"errors"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// valueFree are the classes and codes of errors that are about the session and not a row.
var valueFree = []string{"08", "25", "28", "3D", "3F", "40", "42501", "42703", "42704", "42P01", "53", "55", "57", "58"}

// withhold takes the text out of an error of Postgres that may quote a value. It must come
// before the error is wrapped.
func withhold(err error) {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return
	}
	for _, prefix := range valueFree {
		if strings.HasPrefix(refusal.Code, prefix) {
			return
		}
	}
	refusal.Message, refusal.Detail, refusal.Hint = "the message may quote a hidden value, so it is only in the source's own log", "", ""
}
