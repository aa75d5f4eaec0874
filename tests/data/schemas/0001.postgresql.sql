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
INSERT INTO public.audit VALUES (1, 1798562454.0332017, 'manager', 'create', 'team', 'équipe', '{"budget":{"usd":50.0,"per":"week"},"isolate_cache":true}');
INSERT INTO public.audit VALUES (2, 1798562454.047458, 'manager', 'create', 'key', 'ci', '{"models":["m"],"limits":{"concurrent":3},"model_limits":{"m":{"requests_per_minute":9}},"team":"équipe","expires":"2999-01-01T00:00:00Z"}');
INSERT INTO public.audit VALUES (3, 1798562454.0576358, 'manager', 'rotate', 'key', 'ci', '{"grace":3153600000.0}');
INSERT INTO public.audit VALUES (4, 1798562454.0667474, 'manager', 'create', 'key', 'gone', '{}');
INSERT INTO public.audit VALUES (5, 1798562454.0754719, 'manager', 'revoke', 'key', 'gone', '{}');
INSERT INTO public.daily_team_usage VALUES ('2026-12-29', '', '', '', 1, 0, 0, 0, 0, 0, 0);
INSERT INTO public.daily_team_usage VALUES ('2026-12-29', 'équipe', 'm', 'b', 2, 20, 0, 4, 2, 0, 0);
INSERT INTO public.daily_usage VALUES ('2026-12-29', '', '', '', '', '', 1, 0, 0, 0, 0, 0, 0);
INSERT INTO public.daily_usage VALUES ('2026-12-29', 'équipe', 'ci', 'ann', 'm', 'b', 2, 20, 0, 4, 2, 0, 0);
INSERT INTO public.installation VALUES ('579a47e5744bdde74bdb94ec1c3974b13a507bdb1a1f17c9e1293a886f3daef1');
INSERT INTO public.keys VALUES ('ci', 'équipe', '{"models":["m"],"limits":{"concurrent":3},"model_limits":{"m":{"requests_per_minute":9}},"team":"équipe","expires":"2999-01-01T00:00:00Z"}', '{"80a5da8c2c0b40101404f3098d71e2fcf584f1f5e2aad5ce8913c2fa2aa986e8":4952162454.055229,"418f8b860fbb2dcbebcb344bdc41594720a7fbf1f18e1aebac5dfdea49c60964":null}', 1798562454.0458689);
INSERT INTO public.requests VALUES (1, 1798562454.0825038, '25f3dec22a225b6c24377342737a6ccb', 'ci', 'équipe', 'ann', 'm', 200, '{"key": "ci", "team": "équipe", "time": 1798562454.0825038, "user": "ann", "model": "m", "route": "/v1/chat/completions", "tried": [{"error": null, "status": 200, "backend": "b"}], "client": "127.0.0.1", "status": 200, "backend": "b", "attempts": 1, "cost_usd": 1.0, "request_id": "25f3dec22a225b6c24377342737a6ccb", "duration_ms": 1.7, "input_tokens": 10, "output_tokens": 2}');
INSERT INTO public.requests VALUES (2, 1798562454.0842357, '6915e8c7d3b924a4475dff4fbdb071db', 'ci', 'équipe', 'ann', 'm', 200, '{"key": "ci", "team": "équipe", "time": 1798562454.0842357, "user": "ann", "model": "m", "route": "/v1/chat/completions", "tried": [{"error": null, "status": 200, "backend": "b"}], "client": "127.0.0.1", "status": 200, "backend": "b", "attempts": 1, "cost_usd": 1.0, "request_id": "6915e8c7d3b924a4475dff4fbdb071db", "duration_ms": 0.9, "input_tokens": 10, "output_tokens": 2}');
INSERT INTO public.requests VALUES (3, 1798562454.0850232, '04f2872c523ff6d88e7715e19cce4e8a', NULL, NULL, NULL, NULL, 401, '{"time": 1798562454.0850232, "error": "invalid_api_key", "route": "/v1/chat/completions", "tried": [], "client": "127.0.0.1", "status": 401, "request_id": "04f2872c523ff6d88e7715e19cce4e8a", "duration_ms": 0.1}');
INSERT INTO public.teams VALUES ('équipe', '{"budget":{"usd":50.0,"per":"week"},"isolate_cache":true}', 1798562454.0312986);
INSERT INTO public.writers VALUES ('1ac73f1825f8b37e', 1, 1798562454.087224);
SELECT pg_catalog.setval('public.requests_id_seq', 3, true);
ALTER TABLE ONLY public.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.audit
    ADD CONSTRAINT audit_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.daily_team_usage
    ADD CONSTRAINT daily_team_usage_pkey PRIMARY KEY (day, team, model, backend);
ALTER TABLE ONLY public.daily_usage
    ADD CONSTRAINT daily_usage_pkey PRIMARY KEY (day, team, key, "user", model, backend);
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
