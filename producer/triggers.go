package producer

// The source's event triggers: having them installed, and noticing that they were touched.
// It touches only the source.

import (
	"context"
	"errors"
	"strings"

	"github.com/unbottle/unbottle/internal/postgres/capture"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/pgdump"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/producer/internal/startup"
)

// checkDDL finds what would keep the plan from carrying DDL, before anything is made.
func (s *session) checkDDL(ctx context.Context) (err error) {
	if !s.cfg.DDL {
		return nil
	}
	if s.pgDump, err = pgdump.Find(ctx, pgdial.MajorVersion(s.source.Conn.PgConn())); err != nil {
		return err
	}
	if s.plan.Action == startup.Resume && s.plan.State.Capture != nil {
		return nil
	}
	if !s.policy.OwnsPublication {
		if err := capture.CheckPublication(ctx, s.source.Conn, s.policy.Publication); err != nil {
			return err
		}
	}
	_, err = capture.Install(ctx, s.source.Conn, s.server.Role, true)
	return err
}

// setUpTriggers comes once the publication is there, and before a new slot is.
func (s *session) setUpTriggers(ctx context.Context, newSlot bool) error {
	ctx, cancel := context.WithTimeout(ctx, pgsource.QueryTimeout)
	defer cancel()
	switch {
	case !s.cfg.DDL && newSlot && s.tables.Told():
		return s.removeTriggers(ctx, s.source)
	case !s.cfg.DDL:
		return nil
	case s.tables.Told() && !newSlot:
		if err := s.checkTriggers(ctx); err != nil {
			return err
		}
	default:
		installed, err := capture.Install(ctx, s.source.Conn, s.server.Role, false)
		if err != nil {
			return err
		}
		if installed {
			s.log.Info("changed the source: installed the event triggers, which `unbottle drop` removes")
		}
	}
	return capture.Register(ctx, s.source.Conn, s.policy.Publication, s.policy.Selection)
}

func (s *session) removeTriggers(ctx context.Context, source *pgsource.Source) error {
	if !s.policy.OwnsPublication { // another namespace may follow it too, which `unbottle drop` finds out
		return nil
	}
	_, err := capture.Remove(ctx, source.Conn, s.policy.Publication)
	if errors.Is(err, capture.ErrNotRemoved) { // they are an administrator's, and do nothing now
		return nil
	}
	return err
}

// checkTriggers stops a stream that may lack DDL.
func (s *session) checkTriggers(ctx context.Context) error {
	if !s.tables.Told() {
		return nil
	}
	digest, err := capture.Digest(ctx, s.source.Conn, s.policy.Publication)
	if err != nil || digest == s.tables.Triggers() {
		return err
	}
	in, err := capture.Inspect(ctx, s.source.Conn, s.policy.Publication)
	switch {
	case err != nil:
		return err
	case len(in.Faults) == 0 && !in.Carried:
		in.Faults = []string{"the publication no longer has unbottle.ddl"}
	case len(in.Faults) == 0:
		in.Faults = []string{"they were disabled, altered or installed anew, and look sound now; or the publication's options or owner were set"}
	}
	return startup.CannotResume("the source's event triggers have changed, so DDL may have gone unseen (%s)", strings.Join(in.Faults[:min(3, len(in.Faults))], "; "))
}
