package pgcatalog

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

// Identity tells a database from every other.
type Identity struct {
	SystemID string
	Database string
	OID      uint32
}

// Server is what the source allows the connected role to do.
type Server struct {
	Source    Identity
	Role      string
	Superuser bool
	// CanCreate is the CREATE privilege on the database, which a publication needs.
	CanCreate bool
	Standby   bool
	// FreeSlots is how many more replication slots can be made.
	FreeSlots int
	// SlotsLimited is set if max_slot_wal_keep_size is.
	SlotsLimited bool

	major        int
	walLevel     string
	canReplicate bool
	senders      int
	// awaited is set if commits may wait for this connection as for a standby.
	awaited bool
}

// ReadServer looks, and changes nothing.
func ReadServer(ctx context.Context, conn *pgx.Conn) (s Server, err error) {
	s.major = pgdial.MajorVersion(conn.PgConn())
	// Amazon RDS grants replication through a role instead of the attribute.
	err = conn.QueryRow(ctx, `
		SELECT (SELECT system_identifier::text FROM pg_control_system()), d.datname, d.oid, r.rolname, r.rolsuper,
		       has_database_privilege(d.oid, 'CREATE'), pg_is_in_recovery(),
		       current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots),
		       current_setting('max_slot_wal_keep_size') <> '-1', current_setting('wal_level'),
		       r.rolsuper OR r.rolreplication OR coalesce(pg_has_role(to_regrole('rds_replication'), 'MEMBER'), false),
		       current_setting('max_wal_senders')::int,
		       regexp_split_to_array(lower(current_setting('synchronous_standby_names')), '[\s,()"]+')
		         && ARRAY['*', lower(current_setting('application_name'))]
		FROM pg_database d, pg_roles r WHERE d.datname = current_database() AND r.rolname = current_user`,
	).Scan(&s.Source.SystemID, &s.Source.Database, &s.Source.OID, &s.Role, &s.Superuser,
		&s.CanCreate, &s.Standby, &s.FreeSlots, &s.SlotsLimited, &s.walLevel, &s.canReplicate, &s.senders, &s.awaited)
	if err != nil {
		return s, fmt.Errorf("read the source's settings: %w", err)
	}
	return s, nil
}

// Problems lists what keeps the role from streaming changes, with the remedies.
func (s Server) Problems() (problems []error) {
	if s.major > pgdial.NewestVersion {
		// Its catalog may say in a new way what is published.
		problems = append(problems, fmt.Errorf("the source runs Postgres %d, and this release knows %d to %d: upgrade unbottle",
			s.major, pgdial.OldestVersion, pgdial.NewestVersion))
	}
	if s.walLevel != "logical" {
		problems = append(problems, fmt.Errorf("wal_level is %q, too low for change capture: "+
			"run ALTER SYSTEM SET wal_level = logical and restart Postgres", s.walLevel))
	}
	if !s.canReplicate {
		problems = append(problems, fmt.Errorf("role %q may not stream changes: run ALTER ROLE %s REPLICATION",
			s.Role, pgdial.Quote(s.Role)))
	}
	if s.awaited {
		problems = append(problems, errors.New("synchronous_standby_names matches every connection or this one, so commits "+
			"would wait for Kafka in place of a standby: list the real standbys by name in it"))
	}
	if s.senders == 0 {
		problems = append(problems, errors.New("max_wal_senders is 0, and a producer needs one: "+
			"run ALTER SYSTEM SET max_wal_senders = 10 and restart Postgres"))
	}
	return problems
}
