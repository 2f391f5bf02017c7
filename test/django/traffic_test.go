//go:build django

package django

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/unbottle/unbottle/internal/testenv"
)

// content fits the first release, and gives the data migrations rows to convert.
const content = `
INSERT INTO auth_user (username, password, last_login, is_superuser, first_name, last_name, email, is_staff, is_active, date_joined)
SELECT 'author' || n, '', now(), false, 'Zoë', 'O''Neil', '', true, true, now() FROM generate_series(1, 20) n;

INSERT INTO wagtailcore_page (path, depth, numchild, title, slug, live, has_unpublished_changes, url_path, seo_title,
  show_in_menus, search_description, expired, locked, content_type_id, owner_id)
SELECT path || to_char(n, 'FM0000'), 3, 0, 'Page ' || n, 'page-' || n, true, false, '/home/page-' || n || '/', '',
  false, '', false, false, content_type_id, n FROM wagtailcore_page, generate_series(1, 9) n WHERE slug = 'home';
UPDATE wagtailcore_page SET numchild = 9 WHERE slug = 'home';

INSERT INTO wagtailcore_pagerevision (submitted_for_moderation, created_at, content_json, page_id, user_id)
SELECT false, now() - n * interval '1 day', json_build_object('pk', id, 'content_type', content_type_id, 'title', title, 'draft', n), id, n
FROM wagtailcore_page, generate_series(1, 20) n WHERE depth = 3;

INSERT INTO django_session SELECT md5(n::text), repeat(md5(n::text), 8), now() FROM generate_series(1, 5000) n;`

// Each visit is a transaction that fits every release, with its number for %[1]d. None
// waits for a row, or for a migrated table while it holds another, so none can deadlock
// with a migration: any error is the pipeline's doing.
var visits = []string{
	`INSERT INTO django_session VALUES ('visit%[1]d', md5(random()::text), clock_timestamp());
	 INSERT INTO auth_user (username, password, last_login, is_superuser, first_name, last_name, email, is_staff, is_active, date_joined)
	 VALUES ('reader%[1]d', '', now(), false, '', '', 'reader%[1]d@example.com', false, true, now())`,

	`DELETE FROM django_session WHERE session_key = md5('%[1]d');
	 UPDATE auth_user SET last_login = now() WHERE id = (SELECT id FROM auth_user ORDER BY random() LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED)`,

	`UPDATE wagtailcore_page SET search_description = 'Edit %[1]d'
	 WHERE id = (SELECT id FROM wagtailcore_page ORDER BY random() LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED)`,
}

// startTraffic repeats each visit on a connection of its own. stop returns how many were made.
func startTraffic(t *testing.T, db *testenv.DB) (stop func() int64) {
	var (
		visitors sync.WaitGroup
		stopped  atomic.Bool
		made     atomic.Int64
	)
	for _, visit := range visits {
		conn := db.Connect(t)
		visitors.Go(func() {
			for n := 1; !stopped.Load(); n++ {
				ctx, cancel := context.WithTimeout(context.Background(), patience)
				_, err := conn.Exec(ctx, fmt.Sprintf(visit, n))
				cancel()
				if !assert.NoError(t, err, visit) {
					return
				}
				made.Add(1)
				time.Sleep(30 * time.Millisecond)
			}
		})
	}
	stop = func() int64 {
		stopped.Store(true)
		visitors.Wait()
		return made.Load()
	}
	t.Cleanup(func() { stop() })
	return stop
}
