package replay

// Comparing the objects that a change has touched with the source's.

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/unbottle/unbottle/internal/format/pgstored"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/postgres/shape"
)

// shownDifferences keeps an error readable.
const shownDifferences = 5

func (s *Session) check(ctx context.Context, c Change) error {
	if len(c.Objects) == 0 {
		return nil
	}
	if err := s.setPath(ctx, pgdial.Reading["search_path"]); err != nil {
		return err
	}
	var found []string
	for _, object := range c.Objects {
		differences, err := s.compare(ctx, c, object)
		if refused(err) {
			return &Refusal{Reason: fmt.Sprintf("%s %s is not as in the source: %v", object.Type, object.Identity, err), Err: err}
		} else if err != nil {
			return err
		}
		for _, difference := range differences {
			found = append(found, fmt.Sprintf("%s %s: %s", object.Type, object.Identity, difference))
		}
	}
	if len(found) > shownDifferences {
		found = append(found[:shownDifferences], fmt.Sprintf("and %d more", len(found)-shownDifferences))
	}
	if len(found) > 0 && c.Raced {
		c.Log.Warn("the target differs from what the source showed while other DDL was under way; `unbottle verify --schema` tells whether it really does", "differences", found)
	} else if len(found) > 0 {
		return &Refusal{Reason: "afterwards the target differs from the source in " + strings.Join(found, "; ")}
	}
	return s.setPath(ctx, s.usual["search_path"])
}

func (s *Session) setPath(ctx context.Context, path string) error {
	_, err := s.conn.Exec(ctx, "SELECT pg_catalog.set_config('search_path', $1, true)", path)
	return err
}

// compare first restates what the statement could not get right.
func (s *Session) compare(ctx context.Context, c Change, object pgstored.Object) ([]shape.Difference, error) {
	for restated := false; ; restated = true {
		has, err := shape.Read(ctx, s.conn, object)
		if err != nil {
			return nil, err
		}
		differences := shape.Compare(object.Shape, has, c.Major == pgdial.MajorVersion(s.conn.PgConn()))
		var statements []string
		for _, d := range differences {
			if slices.Contains(c.Restates, d.Kind) {
				statements = append(statements, restatement(object, d)...)
			}
		}
		if restated || len(statements) == 0 {
			return differences, nil
		}
		c.Log.Info("taking a definition from the source's catalog", "statement", statements)
		if err := s.try(ctx, nil, "", statements...); err != nil {
			return nil, err
		}
	}
}

func restatement(object pgstored.Object, d shape.Difference) []string {
	switch parent := object.Shape["parents"]; {
	case object.Type != "table" || d.Source == nil:
	case d.Kind == shape.Default:
		return []string{"ALTER TABLE " + object.Identity + " ALTER COLUMN " + d.Name + " SET DEFAULT " + *d.Source}
	case d.Kind == shape.Constraint && d.Target == nil:
		return []string{"ALTER TABLE " + object.Identity + " ADD CONSTRAINT " + d.Name + " " + *d.Source}
	case d.Kind == shape.Bound && d.Target != nil:
		return []string{"ALTER TABLE " + parent + " DETACH PARTITION " + object.Identity, "ALTER TABLE " + parent + " ATTACH PARTITION " + object.Identity + " " + *d.Source}
	}
	return nil
}

// HasAny reports whether the target has one of some objects' tables.
func (s *Session) HasAny(ctx context.Context, objects []pgstored.Object) (has bool, err error) {
	var names []string
	for _, object := range objects {
		if object.Type == "table" {
			names = append(names, pgdial.Quote(object.Names...))
		}
	}
	err = s.conn.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_catalog.unnest($1::text[]) name WHERE pg_catalog.to_regclass(name) IS NOT NULL)", names).Scan(&has)
	return has, err
}
