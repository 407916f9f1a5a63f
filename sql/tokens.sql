-- name: tokens
SELECT digest, name, grants, created_ns, revoked_ns IS NOT NULL FROM tokens ORDER BY name;

-- name: add_token
INSERT INTO tokens (digest, name, grants, created_ns) VALUES (?, ?, ?, ?)
ON CONFLICT DO NOTHING;

-- name: revoke_token
UPDATE tokens SET revoked_ns = ? WHERE name = ? AND revoked_ns IS NULL;
