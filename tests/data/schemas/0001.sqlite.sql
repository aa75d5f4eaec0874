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
INSERT INTO "audit" VALUES(1,1.79856245381032085412e+09,'manager','create','team','équipe','{"budget":{"usd":50.0,"per":"week"},"isolate_cache":true}');
INSERT INTO "audit" VALUES(2,1798562453.82617,'manager','create','key','ci','{"models":["m"],"limits":{"concurrent":3},"model_limits":{"m":{"requests_per_minute":9}},"team":"équipe","expires":"2999-01-01T00:00:00Z"}');
INSERT INTO "audit" VALUES(3,1798562453.83636,'manager','rotate','key','ci','{"grace":3153600000.0}');
INSERT INTO "audit" VALUES(4,1.79856245384643650053e+09,'manager','create','key','gone','{}');
INSERT INTO "audit" VALUES(5,1.79856245385358214376e+09,'manager','revoke','key','gone','{}');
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
	requests BIGINT NOT NULL, 
	input_tokens BIGINT NOT NULL, 
	cached_input_tokens BIGINT NOT NULL, 
	output_tokens BIGINT NOT NULL, 
	cost_usd DOUBLE NOT NULL, 
	estimated_requests BIGINT NOT NULL, 
	unpriced_requests BIGINT NOT NULL, 
	PRIMARY KEY (day, team, "key", user, model, backend)
)
 WITHOUT ROWID

;
INSERT INTO "daily_usage" VALUES('2026-12-29','','','','','',1,0,0,0,0.0,0,0);
INSERT INTO "daily_usage" VALUES('2026-12-29','équipe','ci','ann','m','b',2,20,0,4,2.0,0,0);
CREATE TABLE installation (
	secret TEXT NOT NULL, 
	PRIMARY KEY (secret)
);
INSERT INTO "installation" VALUES('93fc485b09d5606c11f6ebdb357af2e2807c5b0b0b00410a95ce44a46710c327');
CREATE TABLE keys (
	name TEXT NOT NULL, 
	team TEXT, 
	settings TEXT NOT NULL, 
	secrets TEXT NOT NULL, 
	created DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "keys" VALUES('ci','équipe','{"models":["m"],"limits":{"concurrent":3},"model_limits":{"m":{"requests_per_minute":9}},"team":"équipe","expires":"2999-01-01T00:00:00Z"}','{"7e316d45e0dce656403c0217bb5e7b4eec40b6291540d55e4c7d1714bac6a9fb":4952162453.834351,"4f0944a8d74bd09f8ee9c7e0e9e786d66ea0c95b32f9dcadfc5f430245ae9067":null}',1.79856245382424855235e+09);
CREATE TABLE requests (
	id INTEGER NOT NULL, 
	time DOUBLE NOT NULL, 
	request_id TEXT NOT NULL, 
	"key" TEXT, 
	team TEXT, 
	user TEXT, 
	model TEXT, 
	status INTEGER NOT NULL, 
	fields TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "requests" VALUES(1,1798562453.8609,'c87f645e721fc0b4849e865eb65d6248','ci','équipe','ann','m',200,'{"request_id":"c87f645e721fc0b4849e865eb65d6248","client":"127.0.0.1","key":"ci","team":"équipe","user":"ann","route":"/v1/chat/completions","status":200,"model":"m","backend":"b","attempts":1,"duration_ms":3.0,"input_tokens":10,"output_tokens":2,"cost_usd":1.0,"time":1798562453.8608992,"tried":[{"backend":"b","status":200,"error":null}]}');
INSERT INTO "requests" VALUES(2,1798562453.86304,'90f47d45f1f2ce34aa72551cf741c5ff','ci','équipe','ann','m',200,'{"request_id":"90f47d45f1f2ce34aa72551cf741c5ff","client":"127.0.0.1","key":"ci","team":"équipe","user":"ann","route":"/v1/chat/completions","status":200,"model":"m","backend":"b","attempts":1,"duration_ms":1.1,"input_tokens":10,"output_tokens":2,"cost_usd":1.0,"time":1798562453.863039,"tried":[{"backend":"b","status":200,"error":null}]}');
INSERT INTO "requests" VALUES(3,1798562453.86395,'928661afdf4ff8c63b12c493f0cf4460',NULL,NULL,NULL,NULL,401,'{"request_id":"928661afdf4ff8c63b12c493f0cf4460","client":"127.0.0.1","route":"/v1/chat/completions","status":401,"error":"invalid_api_key","duration_ms":0.1,"time":1798562453.8639534,"tried":[]}');
CREATE TABLE teams (
	name TEXT NOT NULL, 
	settings TEXT NOT NULL, 
	created DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "teams" VALUES('équipe','{"budget":{"usd":50.0,"per":"week"},"isolate_cache":true}',1798562453.80877);
CREATE TABLE writers (
	name TEXT NOT NULL, 
	batch BIGINT NOT NULL, 
	time DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "writers" VALUES('1725e0154b14e180',1,1.79856245386531424517e+09);
CREATE INDEX ix_keys_team ON keys (team);
CREATE INDEX ix_requests_request_id ON requests (request_id);
CREATE INDEX ix_requests_time ON requests (time);
CREATE INDEX ix_requests_key ON requests ("key", time);
CREATE INDEX ix_requests_user ON requests (user, time) WHERE "user" IS NOT NULL;
CREATE INDEX ix_requests_failed ON requests (time) WHERE status >= 400;
CREATE INDEX ix_daily_usage_key ON daily_usage ("key", day);
COMMIT;
