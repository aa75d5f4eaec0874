BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE audit (
	id BIGINT NOT NULL, 
	time DOUBLE NOT NULL, 
	actor TEXT NOT NULL, 
	action TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	name TEXT NOT NULL, 
	changes TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "audit" VALUES(1,1.79856297894495534899e+09,'manager','create','team','équipe','{"budget":{"usd":50.0,"per":"week"},"isolate_cache":true}');
INSERT INTO "audit" VALUES(2,1.79856297895729255677e+09,'manager','create','key','ci','{"models":["m"],"limits":{"concurrent":3},"model_limits":{"m":{"requests_per_minute":9}},"team":"équipe","expires":"2999-01-01T00:00:00Z"}');
INSERT INTO "audit" VALUES(3,1.7985629789659464359e+09,'manager','rotate','key','ci','{"grace":3153600000.0}');
INSERT INTO "audit" VALUES(4,1.79856297897353529929e+09,'manager','create','key','gone','{}');
INSERT INTO "audit" VALUES(5,1.79856297898059749604e+09,'manager','revoke','key','gone','{}');
CREATE TABLE daily_team_usage (
	day TEXT NOT NULL, 
	team TEXT NOT NULL, 
	model TEXT NOT NULL, 
	backend TEXT NOT NULL, 
	requests BIGINT NOT NULL, 
	input_tokens BIGINT NOT NULL, 
	cached_input_tokens BIGINT NOT NULL, 
	output_tokens BIGINT NOT NULL, 
	cost_usd DOUBLE NOT NULL, 
	estimated_requests BIGINT NOT NULL, 
	unpriced_requests BIGINT NOT NULL, 
	PRIMARY KEY (day, team, model, backend)
)
 WITHOUT ROWID

;
INSERT INTO "daily_team_usage" VALUES('2026-12-29','','','',1,0,0,0,0.0,0,0);
INSERT INTO "daily_team_usage" VALUES('2026-12-29','équipe','m','b',2,20,0,4,2.0,0,0);
CREATE TABLE daily_usage (
	day TEXT NOT NULL, 
	team TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	user TEXT NOT NULL, 
	model TEXT NOT NULL, 
	backend TEXT NOT NULL, 
	key_id TEXT NOT NULL, 
	requests BIGINT NOT NULL, 
	input_tokens BIGINT NOT NULL, 
	cached_input_tokens BIGINT NOT NULL, 
	output_tokens BIGINT NOT NULL, 
	cost_usd DOUBLE NOT NULL, 
	estimated_requests BIGINT NOT NULL, 
	unpriced_requests BIGINT NOT NULL, 
	PRIMARY KEY (day, team, "key", user, model, backend, key_id)
)
 WITHOUT ROWID

;
INSERT INTO "daily_usage" VALUES('2026-12-29','','','','','','',1,0,0,0,0.0,0,0);
INSERT INTO "daily_usage" VALUES('2026-12-29','équipe','ci','ann','m','b','1798562978.955658',2,20,0,4,2.0,0,0);
CREATE TABLE installation (
	secret TEXT NOT NULL, 
	PRIMARY KEY (secret)
);
INSERT INTO "installation" VALUES('a5484f7f50a55723f33ec3418dbdeeea43c9731ba1a08543a9448e95729722b6');
CREATE TABLE keys (
	name TEXT NOT NULL, 
	team TEXT, 
	settings TEXT NOT NULL, 
	secrets TEXT NOT NULL, 
	created DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "keys" VALUES('ci','équipe','{"models":["m"],"limits":{"concurrent":3},"model_limits":{"m":{"requests_per_minute":9}},"team":"équipe","expires":"2999-01-01T00:00:00Z"}','{"d47646cfd6c7c2eab7ac28241602df3bb67404b499655301da13f737189e145e":4952162978.96394,"79c1d7fddecbd9e20617717dc8f12a72f47515ce0abd1fc7b1132e235cf38a3b":null}',1.79856297895565772054e+09);
CREATE TABLE requests (
	id INTEGER NOT NULL, 
	time DOUBLE NOT NULL, 
	request_id TEXT NOT NULL, 
	"key" TEXT, 
	key_id TEXT, 
	team TEXT, 
	user TEXT, 
	model TEXT, 
	status INTEGER NOT NULL, 
	fields TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "requests" VALUES(1,1798562978.98834,'0540a7f5ea5b065640d6a3c3c8e0fa24','ci','1798562978.955658','équipe','ann','m',200,'{"request_id":"0540a7f5ea5b065640d6a3c3c8e0fa24","client":"127.0.0.1","key":"ci","team":"équipe","user":"ann","route":"/v1/chat/completions","status":200,"model":"m","backend":"b","attempts":1,"duration_ms":3.4,"input_tokens":10,"output_tokens":2,"cost_usd":1.0,"time":1798562978.9883409,"key_id":"1798562978.955658","tried":[{"backend":"b","status":200,"error":null}]}');
INSERT INTO "requests" VALUES(2,1798562978.9905,'4513458c621b32337fb0b80d90406bab','ci','1798562978.955658','équipe','ann','m',200,'{"request_id":"4513458c621b32337fb0b80d90406bab","client":"127.0.0.1","key":"ci","team":"équipe","user":"ann","route":"/v1/chat/completions","status":200,"model":"m","backend":"b","attempts":1,"duration_ms":1.1,"input_tokens":10,"output_tokens":2,"cost_usd":1.0,"time":1798562978.9904952,"key_id":"1798562978.955658","tried":[{"backend":"b","status":200,"error":null}]}');
INSERT INTO "requests" VALUES(3,1798562978.99144,'bd05944fcea17c5c1b785dc75aedeac8',NULL,'',NULL,NULL,NULL,401,'{"request_id":"bd05944fcea17c5c1b785dc75aedeac8","client":"127.0.0.1","route":"/v1/chat/completions","status":401,"error":"invalid_api_key","duration_ms":0.1,"time":1798562978.9914446,"key_id":"","tried":[]}');
CREATE TABLE teams (
	name TEXT NOT NULL, 
	settings TEXT NOT NULL, 
	created DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "teams" VALUES('équipe','{"budget":{"usd":50.0,"per":"week"},"isolate_cache":true}',1.79856297894286036491e+09);
CREATE TABLE writers (
	name TEXT NOT NULL, 
	batch BIGINT NOT NULL, 
	time DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "writers" VALUES('48f8a3dbe7f3f12c',1,1798562978.99303);
CREATE INDEX ix_keys_team ON keys (team);
CREATE INDEX ix_requests_time ON requests (time);
CREATE INDEX ix_requests_request_id ON requests (request_id);
CREATE INDEX ix_requests_key ON requests ("key", time);
CREATE INDEX ix_requests_user ON requests (user, time) WHERE "user" IS NOT NULL;
CREATE INDEX ix_requests_failed ON requests (time) WHERE status >= 400;
CREATE INDEX ix_daily_usage_key ON daily_usage ("key", day);
COMMIT;
