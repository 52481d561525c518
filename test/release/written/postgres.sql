CREATE TABLE public.approvals (
    id text NOT NULL,
    key_id text NOT NULL,
    key_name text NOT NULL,
    agent text,
    door text NOT NULL,
    mode text NOT NULL,
    tool text NOT NULL,
    fingerprint text NOT NULL,
    arguments text NOT NULL,
    reason text NOT NULL,
    state text NOT NULL,
    note text,
    requested_at bigint NOT NULL,
    expires_at bigint NOT NULL,
    taken_at bigint
);
CREATE TABLE public.audit (
    id bigint NOT NULL,
    "time" bigint NOT NULL,
    key_id text NOT NULL,
    key_name text NOT NULL,
    agent text,
    door text NOT NULL,
    mode text NOT NULL,
    server text,
    tool text NOT NULL,
    decision text NOT NULL,
    outcome text NOT NULL,
    reason text,
    duration_ms double precision NOT NULL,
    argument_bytes bigint NOT NULL,
    result_bytes bigint NOT NULL,
    arguments text
);
CREATE TABLE public.audit_minutes (
    "time" bigint NOT NULL,
    calls bigint NOT NULL,
    errors bigint NOT NULL,
    refused bigint NOT NULL,
    total_ms double precision NOT NULL,
    max_ms double precision NOT NULL
);
CREATE TABLE public.audit_terms (
    term text NOT NULL,
    block bigint NOT NULL
);
CREATE TABLE public.counters (
    name text NOT NULL,
    value bigint NOT NULL
);
CREATE TABLE public.keys (
    id text NOT NULL,
    revision bigint NOT NULL,
    hash text,
    alias text,
    agent text,
    servers text,
    mode text,
    rpm_limit bigint,
    created_at bigint NOT NULL,
    expires_at bigint,
    role text
);
CREATE TABLE public.outputs (
    id text NOT NULL,
    key_id text NOT NULL,
    saved_at bigint NOT NULL,
    bytes bigint NOT NULL,
    text text NOT NULL
);
CREATE TABLE public.rates (
    key_id text NOT NULL,
    ends_at bigint NOT NULL,
    calls bigint NOT NULL
);
CREATE TABLE public.secrets (
    name text NOT NULL,
    value text
);
INSERT INTO public.approvals VALUES ('apr_731a11567c543d97', 'key_22de54592b6a4781', 'agent', 'bot', 'rest', 'act', 'p:remove', 'act:af82367c95e9093ad4fc0772dfd096e006ee6e8b896699255b572bda49965f7c', '{"path":"approved","force":true}', 'p:remove needs a person''s approval by rule 1: removals need a second look', 'approved', NULL, 4070952002362, 4070952903366, NULL);
INSERT INTO public.approvals VALUES ('apr_cc59660b3e7d3c81', 'key_22de54592b6a4781', 'agent', 'bot', 'rest', 'act', 'p:remove', 'act:c5db2841ff522370359a10e76551adcb93a0b85976fdcc7479d7553a75aa811d', '{"path":"pending"}', 'p:remove needs a person''s approval by rule 1: removals need a second look', 'pending', NULL, 4070952003371, 4070952903371, NULL);
INSERT INTO public.audit VALUES (1, 4070952002220, 'key_22de54592b6a4781', 'agent', 'bot', 'rest', 'act', 'p', 'echo', 'allow', 'ok', NULL, 23.35, 17, 60, '{"text":"é😀"}');
INSERT INTO public.audit VALUES (2, 4070952002228, 'key_d23d0de6086a39f2', 'plan', 'bot', 'rest', 'plan', 'p', 'repeat', 'deny', 'plan_mode', 'p:repeat is refused in plan mode, which allows only plan_tools, and servers with read_only or plan_sandbox. Nothing was called.', 0.383, 11, 0, '{"times":1}');
INSERT INTO public.audit VALUES (3, 4070952002301, 'key_22de54592b6a4781', 'agent', 'bot', 'rest', 'act', 'p', 'repeat', 'allow', 'ok', NULL, 70.62, 346, 364, '{"unit":"first é😀\u0000 012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789\nlast","times":1}');
INSERT INTO public.audit VALUES (4, 4070952002319, 'config_aac0eada55a6', 'configured', 'configured', 'rest', 'act', 'p', 'echo', 'allow', 'ok', NULL, 15.073, 13, 56, '{"text":"hi"}');
INSERT INTO public.audit VALUES (5, 4070952002368, 'key_22de54592b6a4781', 'agent', 'bot', 'rest', 'act', 'p', 'remove', 'deny', 'approval_requested', 'apr_731a11567c543d97 requested', 0, 0, 0, NULL);
INSERT INTO public.audit VALUES (6, 4070952002339, 'config_aac0eada55a6', 'configured', 'configured', 'rest', 'act', 'p', 'echo', 'allow', 'ok', NULL, 11.68, 336, 381, '{"text":"first é😀\u0000 012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789\nlast"}');
INSERT INTO public.audit VALUES (7, 4070952003367, 'key_22de54592b6a4781', 'agent', 'bot', 'rest', 'act', 'p', 'remove', 'allow', 'approval_granted', 'apr_731a11567c543d97 approved', 0, 0, 0, NULL);
INSERT INTO public.audit VALUES (8, 4070952003374, 'key_22de54592b6a4781', 'agent', 'bot', 'rest', 'act', 'p', 'remove', 'deny', 'approval_requested', 'apr_cc59660b3e7d3c81 requested', 0, 0, 0, NULL);
INSERT INTO public.audit VALUES (9, 4070952003355, 'key_22de54592b6a4781', 'agent', 'bot', 'rest', 'act', 'p', 'remove', 'deny', 'approval_pending', 'p:remove needs a person''s approval by rule 1: removals need a second look. Nobody has decided yet, and nothing was called. Make the same call again, with the same arguments, once a person has run "toolrack approvals approve apr_731a11567c543d97".', 1003.785, 32, 0, '{"path":"approved","force":true}');
INSERT INTO public.audit VALUES (10, 4070952004372, 'key_22de54592b6a4781', 'agent', 'bot', 'rest', 'act', 'p', 'remove', 'deny', 'approval_pending', 'p:remove needs a person''s approval by rule 1: removals need a second look. Nobody has decided yet, and nothing was called. Make the same call again, with the same arguments, once a person has run "toolrack approvals approve apr_cc59660b3e7d3c81".', 1001.71, 18, 0, '{"path":"pending"}');
INSERT INTO public.audit_minutes VALUES (4070952000000, 7, 0, 3, 120.72300000000001, 70.62);
INSERT INTO public.counters VALUES ('schema', 6);
INSERT INTO public.counters VALUES ('keys', 10);
INSERT INTO public.counters VALUES ('approvals', 3);
INSERT INTO public.counters VALUES ('audit', 10);
INSERT INTO public.keys VALUES ('key_796697527d4c5ae7', 1, 'b8e58ab779b262866886d4756e392306353dad22a0e134f00a4b03cc2007a251', 'expired', NULL, '["p"]', NULL, NULL, 1577880001113, 1577966401109, NULL);
INSERT INTO public.keys VALUES ('key_22de54592b6a4781', 2, '4b1ae085b7570e6a1e2ab403fc1966cdd034c9138a177be5f36132c34cd4fb6b', 'agent', 'bot', NULL, NULL, NULL, 4070952002033, NULL, NULL);
INSERT INTO public.keys VALUES ('key_ce25e763832b66c1', 3, '4209f067631883e0bd5e4526ae6f069d36450ae26eaef95a4a91b96d2085be7f', 'servers', NULL, '["p"]', NULL, NULL, 4070952002067, NULL, NULL);
INSERT INTO public.keys VALUES ('key_d23d0de6086a39f2', 4, '9bc58e63c8529000800bb439515d93d493ff96336865bb8377b46f4886a5ad68', 'plan', 'bot', '["p"]', 'plan', NULL, 4070952002094, NULL, NULL);
INSERT INTO public.keys VALUES ('key_355277d9ef914c73', 5, '008956fec1834c7cce6b9fa6f5ed4556bcce03ad7b0100b945cdbad9bbf48bd8', 'limited', NULL, '["p"]', NULL, 1, 4070952002111, 4073544002103, NULL);
INSERT INTO public.keys VALUES ('key_9887d8f7386fb39e', 6, '32052a789edb969aa03b09b762fec3e5a63420cb848bf3368e2475064df041f0', 'ungranted', NULL, NULL, NULL, NULL, 4070952002130, NULL, NULL);
INSERT INTO public.keys VALUES ('key_ba5ff4c9b5994043', 7, '809912ad43f26eafba831c6a0118de34932bd081bd70dae10bf0d93ccafbe2e4', 'metrics', NULL, NULL, NULL, NULL, 4070952002144, NULL, 'metrics');
INSERT INTO public.keys VALUES ('key_a1e4e5f00090e27b', 8, '119c17f462b48da311b1713f4c32ddc5416e1a4063d87c67ee25b38609b65850', 'chosen', NULL, '["p"]', NULL, NULL, 4070952002159, NULL, NULL);
INSERT INTO public.keys VALUES ('key_45621ee74c4de9a8', 10, NULL, NULL, NULL, '["p"]', NULL, NULL, 4070952002171, NULL, NULL);
INSERT INTO public.outputs VALUES ('out_62fd9e49f17e6d97', 'key_22de54592b6a4781', 4070952002295, 327, '"first é😀\u0000 012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789\nlast"');
INSERT INTO public.outputs VALUES ('out_1b46bf7b5a528e3b', 'config_aac0eada55a6', 4070952002334, 344, '"{\"text\":\"first é😀\\u0000 012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789\\nlast\"}"');
INSERT INTO public.secrets VALUES ('oauth/9ff6619a9e8694a00a890a49c3c1f2c9d2649521deead1bc80b4dd2e1ecef8c2', '{"version":1,"grant":{"issuer":"http://localhost","discovery":{"authorizationServerUrl":"http://localhost","resourceMetadata":{"resource":"http://docs.test/mcp","authorization_servers":["http://localhost"]},"authorizationServerMetadata":{"issuer":"http://localhost","authorization_endpoint":"http://localhost/authorize","token_endpoint":"http://localhost/token","registration_endpoint":"http://localhost/register","response_types_supported":["code"],"code_challenge_methods_supported":["S256"]}},"client":{"redirect_uris":["http://127.0.0.1:46107/callback"],"token_endpoint_auth_method":"none","grant_types":["authorization_code","refresh_token"],"response_types":["code"],"application_type":"native","client_name":"Toolrack","scope":"read","client_id":"registered-client","issuer":"http://localhost"},"redirectUrl":"http://127.0.0.1:46107/callback","scope":"read","tokens":{"access":"access-1","refresh":"refresh-1","renewAt":4070955570743}}}');
INSERT INTO public.secrets VALUES ('request-state', 'LJ_OCNzrC3YI1J34SMrhAUl55ZJ0uIRykopjFgkvotI');
ALTER TABLE ONLY public.approvals
    ADD CONSTRAINT approvals_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.audit_minutes
    ADD CONSTRAINT audit_minutes_pkey PRIMARY KEY ("time");
ALTER TABLE ONLY public.audit
    ADD CONSTRAINT audit_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.audit_terms
    ADD CONSTRAINT audit_terms_key PRIMARY KEY (term, block);
ALTER TABLE ONLY public.counters
    ADD CONSTRAINT counters_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.keys
    ADD CONSTRAINT keys_alias_key UNIQUE (alias);
ALTER TABLE ONLY public.keys
    ADD CONSTRAINT keys_hash_key UNIQUE (hash);
ALTER TABLE ONLY public.keys
    ADD CONSTRAINT keys_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.keys
    ADD CONSTRAINT keys_revision_key UNIQUE (revision);
ALTER TABLE ONLY public.outputs
    ADD CONSTRAINT outputs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.rates
    ADD CONSTRAINT rates_pkey PRIMARY KEY (key_id);
ALTER TABLE ONLY public.secrets
    ADD CONSTRAINT secrets_pkey PRIMARY KEY (name);
CREATE INDEX approvals_expiry ON public.approvals USING btree (expires_at);
CREATE INDEX approvals_key ON public.approvals USING btree (key_id);
CREATE INDEX audit_time ON public.audit USING btree ("time");
CREATE INDEX outputs_age ON public.outputs USING btree (saved_at);
CREATE INDEX outputs_key ON public.outputs USING btree (key_id);
