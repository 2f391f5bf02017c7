package replay

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

// Each of these roles can reach beyond the database, or is a provider's administrator.
const fitnessQuery = `
SELECT current_user, pg_catalog.current_setting('session_replication_role') = 'replica', ARRAY(
  SELECT rolname::text FROM pg_catalog.pg_roles WHERE pg_catalog.pg_has_role(session_user, oid, 'MEMBER') AND (rolsuper OR rolname IN (
    'pg_execute_server_program', 'pg_read_server_files', 'pg_write_server_files', 'rds_superuser', 'cloudsqlsuperuser', 'azure_pg_admin', 'neon_superuser'))
  ORDER BY rolname <> session_user, rolname)`

// Problems lists why a session, which has tried to take the replica role, must not run the source's DDL.
func Problems(ctx context.Context, conn *pgx.Conn, allowSuperuser bool) (problems []error, err error) {
	var (
		role    string
		replica bool
		mighty  []string
	)
	if err := conn.QueryRow(ctx, fitnessQuery).Scan(&role, &replica, &mighty); err != nil {
		return nil, fmt.Errorf("read the target role's rights: %w", err)
	}
	if len(mighty) > 0 && !allowSuperuser {
		problems = append(problems, fmt.Errorf("the target's role %q has the rights of the administrator %q, and whoever can run DDL on the source "+
			"or write to the namespace would get them: use a role that only owns the database, or pass MirrorOptions.AllowSuperuser", role, mighty[0]))
	}
	if !replica {
		fix := "GRANT SET ON PARAMETER session_replication_role TO " + pgdial.Quote(role)
		if pgdial.MajorVersion(conn.PgConn()) < 15 {
			fix = "ALTER ROLE " + pgdial.Quote(role) + " SET session_replication_role = replica"
		}
		problems = append(problems, fmt.Errorf("the target's role %q may not set session_replication_role, so the source's triggers "+
			"and foreign keys would act a second time: run %s", role, fix))
	}
	return problems, nil
}

// provideRoles returns the roles that a change may need and the target lacks, unless it may make them.
func (s *Session) provideRoles(ctx context.Context, c Change) (lacking []string, err error) {
	wanted := slices.DeleteFunc(append(slices.Clone(c.Roles), c.Role), func(role string) bool { return role == "" })
	if len(wanted) == 0 {
		return nil, nil
	}
	err = s.conn.QueryRow(ctx, `SELECT ARRAY(SELECT DISTINCT name FROM pg_catalog.unnest($1::text[]) name
		WHERE NOT EXISTS (SELECT FROM pg_catalog.pg_roles WHERE rolname = name::name))`, wanted).Scan(&lacking)
	if err != nil || !s.options.CreateRoles {
		return lacking, err
	}
	for _, role := range lacking {
		// As a member, the sink can write to what the role comes to own.
		err := s.try(ctx, nil, "", "CREATE ROLE "+pgdial.Quote(role)+" NOLOGIN", "GRANT "+pgdial.Quote(role)+" TO SESSION_USER")
		if pgdial.Code(err) == "42501" {
			return nil, &Refusal{Reason: fmt.Sprintf("role %q cannot be created: %v", role, err), Err: err, Hint: "create it, or give the sink's role CREATEROLE"}
		} else if err != nil {
			return nil, err
		}
		c.Log.Info("created a role that cannot log in", "role", role)
	}
	return nil, nil
}

// handOver gives the change's role what the sink has made in its place.
func (s *Session) handOver(ctx context.Context, c Change) error {
	for _, object := range c.Objects {
		if !object.Created || object.Type == "sequence" && len(c.Objects) > 1 { // that goes with its table
			continue
		}
		kind := strings.ToUpper(object.Type)
		if kind == "AGGREGATE" {
			kind = "ROUTINE"
		}
		if err := s.try(ctx, pgdial.Reading, "", "ALTER "+kind+" "+object.Identity+" OWNER TO "+pgdial.Quote(c.Role)); refused(err) {
			c.Log.Warn("the sink's role owns a new object in place of the source's", "object", object.Identity, "owner", c.Role, "error", err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// disown revokes all from some roles, unless that would drop what the source has kept.
func (s *Session) disown(ctx context.Context, c Change) error {
	for _, role := range c.Disowned {
		var owns bool
		err := s.conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_catalog.pg_shdepend JOIN pg_catalog.pg_roles r ON r.oid = refobjid AND rolname = $1::text::name
			JOIN pg_catalog.pg_database d ON d.oid = dbid AND datname = pg_catalog.current_database()
			WHERE deptype = 'o' AND classid <> 'pg_catalog.pg_default_acl'::regclass)`, role).Scan(&owns)
		if err == nil && !owns {
			err = s.try(ctx, nil, "", "DROP OWNED BY "+pgdial.Quote(role))
		}
		if owns || refused(err) {
			c.Log.Warn("a role keeps its objects or privileges in the target; if the source has run REASSIGN OWNED, run that and then DROP OWNED here too", "role", role, "error", err)
		} else if err != nil {
			return err
		}
	}
	return nil
}
