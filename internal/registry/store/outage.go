package store

import (
	"log/slog"
	"time"

	"github.com/unbottle/unbottle/internal/retry"
)

const remindEvery = 30 * time.Second

// Outage logs the failures of something that is retried without end: the first,
// a reminder now and then, and the recovery.
type Outage struct {
	log           *slog.Logger
	activity      string
	began, logged time.Time
	transient     bool
}

// Outage returns the log for an activity, such as "watching the registry".
func (s *Store) Outage(activity string) *Outage { return &Outage{log: s.Log, activity: activity} }

// Note takes the result of an attempt.
func (o *Outage) Note(err error) {
	failing, now := !o.began.IsZero(), time.Now()
	if err == nil {
		if failing {
			o.log.Info(o.activity+" works again", "after", now.Sub(o.began).Round(time.Second))
		}
		o.began = time.Time{}
		return
	}
	if !failing {
		o.began = now
	}
	if !failing || now.Sub(o.logged) >= remindEvery || o.transient != retry.Transient(err) {
		o.log.Warn(o.activity+" failed; trying again", "error", err)
		o.logged, o.transient = now, retry.Transient(err)
	}
}
