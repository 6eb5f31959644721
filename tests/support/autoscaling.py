"""The local cluster under Ray's real autoscaler, the one that KubeRay runs, with nodes that start on this machine."""

import json
import os

from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FakeMultiNodeProvider

from local_cluster import LocalCluster
from services import ROOT


class Provider(FakeMultiNodeProvider):
    """Node types must state their memory, as KubeRay's do, since Ray Data asks for some. Ray's provider refuses it."""

    def create_node_with_resources_and_labels(self, node_config, tags, count, resources, labels):
        resources = {name: amount for name, amount in resources.items() if name != "memory"}
        super().create_node_with_resources_and_labels(node_config, tags, count, resources, labels)


def node_type(least, most, **resources):
    resources |= {"object_store_memory": 2**29, "memory": 2**32}
    return {"resources": resources, "node_config": {}, "min_workers": least, "max_workers": most}


class AutoscalingCluster(LocalCluster):
    """Ray's own class of this name runs `ray stop`, which ends every Ray on the machine."""

    def _node(self, name, options, more, cwd):
        provider = {
            "type": "external",  # Ray's wheel lacks the defaults of the type `fake_multinode`
            "module": "support.autoscaling.Provider",
            "gcs_address": f"127.0.0.1:{self._port}",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": True,
        }
        types = {"ray.head.default": node_type(0, 0), "cpu": node_type(1, 8, CPU=2)}
        config = {
            "cluster_name": "test",
            "provider": provider,
            "head_node_type": "ray.head.default",
            "available_node_types": types | {"gpu": node_type(0, 2, CPU=2, GPU=1)},
            "max_workers": 10,
            "idle_timeout_minutes": 10,
            **{key: [] for key in ("setup_commands", "head_setup_commands", "worker_setup_commands")},
            "cluster_synced_files": [],
        }
        (file := self.folder / "autoscaler.json").write_text(json.dumps(config))
        fake = {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1", "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID}
        own = {"FRAMELOOM_MAX_GPUS": "2", "FRAMELOOM_PRETEND_GPU": "1"}
        own["PYTHONPATH"] = f"{ROOT}/tests:{ROOT}/infra:{os.environ.get('PYTHONPATH', '')}".rstrip(":")
        super()._node(name, f"{options} --autoscaling-config={file}", more | fake | own, cwd)
