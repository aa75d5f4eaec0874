SELECT pg_catalog.set_config('search_path', '', false);
CREATE TABLE public.alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.audit (
    id bigint NOT NULL,
    "time" double precision NOT NULL,
    actor text NOT NULL,
    action text NOT NULL,
    kind text NOT NULL,
    name text NOT NULL,
    changes text NOT NULL
);
CREATE TABLE public.daily_team_usage (
    day text NOT NULL,
    team text NOT NULL,
    model text NOT NULL,
    backend text NOT NULL,
    requests bigint NOT NULL,
    input_tokens bigint NOT NULL,
    cached_input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    cost_usd double precision NOT NULL,
    estimated_requests bigint NOT NULL,
    unpriced_requests bigint NOT NULL
);
CREATE TABLE public.daily_usage (
    day text NOT NULL,
    team text NOT NULL,
    key text NOT NULL,
    "user" text NOT NULL,
    model text NOT NULL,
    backend text NOT NULL,
    key_id text NOT NULL,
    requests bigint NOT NULL,
    input_tokens bigint NOT NULL,
    cached_input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    cost_usd double precision NOT NULL,
    estimated_requests bigint NOT NULL,
    unpriced_requests bigint NOT NULL
);
CREATE TABLE public.installation (
    secret text NOT NULL
);
CREATE TABLE public.keys (
    name text NOT NULL,
    team text,
    settings text NOT NULL,
    secrets text NOT NULL,
    created double precision NOT NULL
);
CREATE TABLE public.requests (
    id bigint NOT NULL,
    "time" double precision NOT NULL,
    request_id text NOT NULL,
    key text,
    key_id text,
    team text,
    "user" text,
    model text,
    status integer NOT NULL,
    fields text NOT NULL
);
CREATE SEQUENCE public.requests_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.requests_id_seq OWNED BY public.requests.id;
CREATE TABLE public.teams (
    name text NOT NULL,
    settings text NOT NULL,
    created double precision NOT NULL
);
CREATE TABLE public.writers (
    name text NOT NULL,
    batch bigint NOT NULL,
    "time" double precision NOT NULL
);
ALTER TABLE ONLY public.requests ALTER COLUMN id SET DEFAULT nextval('public.requests_id_seq'::regclass);
INSERT INTO public.alembic_version VALUES ('0001');
INSERT INTO public.audit VALUES (1, 1798562979.2004795, 'manager', 'create', 'team', 'équipe', '{"budget":{"usd":50.0,"per":"week"},"isolate_cache":true}');
INSERT INTO public.audit VALUES (2, 1798562979.2171335, 'manager', 'create', 'key', 'ci', '{"models":["m"],"limits":{"concurrent":3},"model_limits":{"m":{"requests_per_minute":9}},"team":"équipe","expires":"2999-01-01T00:00:00Z"}');
INSERT INTO public.audit VALUES (3, 1798562979.2293653, 'manager', 'rotate', 'key', 'ci', '{"grace":3153600000.0}');
INSERT INTO public.audit VALUES (4, 1798562979.240334, 'manager', 'create', 'key', 'gone', '{}');
INSERT INTO public.audit VALUES (5, 1798562979.250562, 'manager', 'revoke', 'key', 'gone', '{}');
INSERT INTO public.daily_team_usage VALUES ('2026-12-29', '', '', '', 1, 0, 0, 0, 0, 0, 0);
INSERT INTO public.daily_team_usage VALUES ('2026-12-29', 'équipe', 'm', 'b', 2, 20, 0, 4, 2, 0, 0);
INSERT INTO public.daily_usage VALUES ('2026-12-29', '', '', '', '', '', '', 1, 0, 0, 0, 0, 0, 0);
INSERT INTO public.daily_usage VALUES ('2026-12-29', 'équipe', 'ci', 'ann', 'm', 'b', '1798562979.214799', 2, 20, 0, 4, 2, 0, 0);
INSERT INTO public.installation VALUES ('103d6481edd231e17be558b5fa70de67d0069179de23acab3834798c99521560');
INSERT INTO public.keys VALUES ('ci', 'équipe', '{"models":["m"],"limits":{"concurrent":3},"model_limits":{"m":{"requests_per_minute":9}},"team":"équipe","expires":"2999-01-01T00:00:00Z"}', '{"5fb2cb4e34574610fdd9e554963104b0200f760e1422e9fe0a3a6e26fc79d7f8":4952162979.225946,"beea247437ca9fad3da0df2b5b3848364ac55f4a53add2e858464289d8abc03b":null}', 1798562979.2147992);
INSERT INTO public.requests VALUES (1, 1798562979.2576663, 'ef5238c05f46acb16fc21d66ce474826', 'ci', '1798562979.214799', 'équipe', 'ann', 'm', 200, '{"key": "ci", "team": "équipe", "time": 1798562979.2576663, "user": "ann", "model": "m", "route": "/v1/chat/completions", "tried": [{"error": null, "status": 200, "backend": "b"}], "client": "127.0.0.1", "key_id": "1798562979.214799", "status": 200, "backend": "b", "attempts": 1, "cost_usd": 1.0, "request_id": "ef5238c05f46acb16fc21d66ce474826", "duration_ms": 2.1, "input_tokens": 10, "output_tokens": 2}');
INSERT INTO public.requests VALUES (2, 1798562979.2596498, '36598ab09c8ff6973bfaa8f704d2642c', 'ci', '1798562979.214799', 'équipe', 'ann', 'm', 200, '{"key": "ci", "team": "équipe", "time": 1798562979.2596498, "user": "ann", "model": "m", "route": "/v1/chat/completions", "tried": [{"error": null, "status": 200, "backend": "b"}], "client": "127.0.0.1", "key_id": "1798562979.214799", "status": 200, "backend": "b", "attempts": 1, "cost_usd": 1.0, "request_id": "36598ab09c8ff6973bfaa8f704d2642c", "duration_ms": 1.0, "input_tokens": 10, "output_tokens": 2}');
INSERT INTO public.requests VALUES (3, 1798562979.2606487, '065455f5dfa06e0a224e5f37cb3a1a70', NULL, '', NULL, NULL, NULL, 401, '{"time": 1798562979.2606487, "error": "invalid_api_key", "route": "/v1/chat/completions", "tried": [], "client": "127.0.0.1", "key_id": "", "status": 401, "request_id": "065455f5dfa06e0a224e5f37cb3a1a70", "duration_ms": 0.1}');
INSERT INTO public.teams VALUES ('équipe', '{"budget":{"usd":50.0,"per":"week"},"isolate_cache":true}', 1798562979.197697);
INSERT INTO public.writers VALUES ('dbd73c139eafbf84', 1, 1798562979.263759);
SELECT pg_catalog.setval('public.requests_id_seq', 3, true);
ALTER TABLE ONLY public.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.audit
    ADD CONSTRAINT audit_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.daily_team_usage
    ADD CONSTRAINT daily_team_usage_pkey PRIMARY KEY (day, team, model, backend);
ALTER TABLE ONLY public.daily_usage
    ADD CONSTRAINT daily_usage_pkey PRIMARY KEY (day, team, key, "user", model, backend, key_id);
ALTER TABLE ONLY public.installation
    ADD CONSTRAINT installation_pkey PRIMARY KEY (secret);
ALTER TABLE ONLY public.keys
    ADD CONSTRAINT keys_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.requests
    ADD CONSTRAINT requests_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.teams
    ADD CONSTRAINT teams_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.writers
    ADD CONSTRAINT writers_pkey PRIMARY KEY (name);
CREATE INDEX ix_daily_usage_key ON public.daily_usage USING btree (key, day);
CREATE INDEX ix_keys_team ON public.keys USING btree (team);
CREATE INDEX ix_requests_failed ON public.requests USING btree ("time") WHERE (status >= 400);
CREATE INDEX ix_requests_key ON public.requests USING btree (key, "time");
CREATE INDEX ix_requests_request_id ON public.requests USING btree (request_id);
CREATE INDEX ix_requests_time ON public.requests USING btree ("time");
CREATE INDEX ix_requests_user ON public.requests USING btree ("user", "time") WHERE ("user" IS NOT NULL);
