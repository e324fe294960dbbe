//! The volumes of a pod that bear on where it can run.

use super::field::{Present, messages};

messages! {
    Volume {
        name = 1 text,
        #[serde(flatten)]
        volume_source = 2 one VolumeSource,
    }

    VolumeSource {
        gce_persistent_disk = 3 one GcePersistentDiskVolumeSource,
        aws_elastic_block_store = 4 one AwsElasticBlockStoreVolumeSource,
        iscsi = 8 one IscsiVolumeSource,
        persistent_volume_claim = 10 one PersistentVolumeClaimVolumeSource,
        rbd = 11 one RbdVolumeSource,
        cinder = 13 one CinderVolumeSource,
        azure_disk = 22 one AzureDiskVolumeSource,
        portworx_volume = 24 one PortworxVolumeSource,
        ephemeral = 29 one Present,
        image = 30 one ImageVolumeSource,
    }

    GcePersistentDiskVolumeSource {
        pd_name = 1 text,
        read_only = 4 bool,
    }

    AwsElasticBlockStoreVolumeSource {
        #[serde(rename = "volumeID")]
        volume_id = 1 text,
        read_only = 4 bool,
    }

    IscsiVolumeSource {
        iqn = 2 text,
        read_only = 6 bool,
    }

    PersistentVolumeClaimVolumeSource {
        claim_name = 1 text,
    }

    RbdVolumeSource {
        monitors = 1 texts,
        image = 2 text,
        pool = 4 text,
        read_only = 8 bool,
    }

    CinderVolumeSource {
        #[serde(rename = "volumeID")]
        volume_id = 1 text,
        read_only = 3 bool,
    }

    AzureDiskVolumeSource {
        #[serde(rename = "diskURI")]
        disk_uri = 2 text,
        read_only = 5 bool,
    }

    PortworxVolumeSource {
        #[serde(rename = "volumeID")]
        volume_id = 1 text,
        read_only = 3 bool,
    }

    ImageVolumeSource {
        reference = 1 text,
    }
}
