CREATE TABLE audit_log (
  id bigserial PRIMARY KEY, committed_at timestamptz NOT NULL, actor text,
  table_name text NOT NULL, operation text NOT NULL, old_row jsonb, new_row jsonb
);
CREATE TABLE audit_gaps (description text PRIMARY KEY);
